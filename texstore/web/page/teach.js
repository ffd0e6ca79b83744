// View: the labels so far, and retraining on them.

import { ask, query } from "./api.js";
import { withArrows } from "./arrows.js";
import { browseLink } from "./browse.js";
import { regionCards } from "./cards.js";
import { concepts, swatch } from "./concepts.js";
import { h, notice, put } from "./dom.js";
import { pager, paging } from "./pager.js";
import { amended, link, redraw } from "./route.js";
import { follow, retrain } from "./training.js";
import { count, number, prose, shown } from "./words.js";

const STEPS = [
  ["Find an example", "Open a photo and click a region, or drop in a photo of your own."],
  [
    "Label the similar ones",
    "Select the results that show the same thing, and name it. Aim for 20, from several photos.",
  ],
  ["Retrain", "The model learns your labels, keeps the starter's concepts, and names every region again."],
];

function outcome({ state, step, done, total, report, learned }) {
  if (state === "idle") return null;
  if (state === "running") {
    const bar = h("progress", { "aria-label": "Retraining", max: total, value: total ? done : null });
    return [h("p", null, step, total ? `: ${number(done)} of ${number(total)}` : "…"), bar];
  }
  if (state === "failed")
    return [h("h3", { class: "bad" }, "Retraining failed"), h("p", null, prose(report.join(" ")))];
  const found = concepts().filter(({ name }) => learned.includes(name));
  const see = ({ name, photos }) =>
    h(
      "a",
      { class: "button", href: browseLink(name) },
      swatch(name),
      `See ${shown(name)} in ${count(photos, "photo")}`,
    );
  return [
    h("h3", null, "The model is retrained"),
    h(
      "div",
      { class: "row" },
      found.length ? found.map(see) : h("a", { class: "button", href: "#/" }, "Browse the result"),
    ),
    h("p", { class: "hint" }, report.join(" ")),
  ];
}

function trainer(progress, signal) {
  const labelled = concepts().filter(({ labels }) => labels);
  const fresh = labelled
    .filter(({ name, predicted }) => !predicted && name !== "unknown")
    .map(({ name }) => shown(name));
  const state = h("div", { class: "outcome", role: "status" });
  const button = h(
    "button",
    { id: "retrain", class: "primary", onclick: () => button.ariaDisabled === "true" || retrain() },
    "Retrain",
  );
  const show = (now) => {
    button.ariaDisabled = now.state === "running" || !labelled.length;
    put(state, outcome(now));
  };
  show(progress);
  addEventListener("training", ({ detail }) => (detail.state === "running" ? show(detail) : redraw()), {
    signal,
  });
  const news = fresh.length
    ? `Not yet in the model: ${fresh.join(", ")}.`
    : "Retrain whenever the labels have changed.";
  return h(
    "section",
    { class: "panel trainer" },
    h(
      "div",
      { class: "row" },
      button,
      h("p", { class: "hint" }, labelled.length ? news : "Label some regions first."),
    ),
    state,
  );
}

function labelTabs(chosen) {
  const tab = (concept, at, ...content) =>
    h(
      "li",
      null,
      h(
        "a",
        { id: `tab-${at}`, href: amended({ concept }), "aria-current": concept === chosen && "true" },
        content,
      ),
    );
  const tabs = concepts()
    .filter(({ labels }) => labels)
    .map(({ name, labels }, at) =>
      tab(name, at, swatch(name), h("bdi", null, shown(name)), h("small", null, number(labels))),
    );
  return (
    tabs.length > 0 &&
    withArrows(h("ul", { class: "chips", "aria-label": "Labelled concepts" }, tab(null, "all", "All"), tabs))
  );
}

export async function teach({ params, signal }) {
  const concept = params.get("concept");
  const [labels, progress] = await Promise.all([
    ask(`api/labels${query({ concept, ...paging(params) })}`, { signal }),
    ask("api/retrain", { signal }),
  ]);
  follow(progress);
  addEventListener("labelled", redraw, { signal });
  const [grid, selectAll] = labels.regions.length
    ? regionCards(labels.regions, ({ image, region }) => link(`/photo/${image}`, { region }), signal)
    : [notice("No labels here yet", h("a", { href: "#/" }, "Open a photo"), " to give the first.")];
  const element = h(
    "div",
    { class: "sheet" },
    h("header", { class: "heading" }, h("h1", null, "Teach it a concept")),
    h(
      "ol",
      { class: "steps" },
      STEPS.map(([title, text]) => h("li", null, h("h2", null, title), h("p", null, text))),
    ),
    trainer(progress, signal),
    h(
      "header",
      { class: "heading" },
      h("h2", null, "Labels"),
      h("p", null, count(labels.total, "region")),
      selectAll,
    ),
    labelTabs(concept),
    grid,
    pager(params, labels.total),
  );
  return { title: "Teach", element };
}
