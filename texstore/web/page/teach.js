// View: the labels so far, what to label next, and retraining.

import { ask, query } from "./api.js";
import { ARROWS } from "./arrows.js";
import { cardGrid } from "./cards.js";
import { concepts, swatch } from "./concepts.js";
import { form, h, heading, notice, redraw } from "./dom.js";
import { MOST, rename, undoButtons } from "./labels.js";
import { failure, resource } from "./live.js";
import { pager, paging } from "./pager.js";
import { amended, go } from "./route.js";
import { complain } from "./toast.js";
import { trainer } from "./training.js";
import { count, number, shown } from "./words.js";

const STEPS = [
  ["Find an example", "Open a photo and click a region, or drag a box."],
  [
    "Label the similar ones",
    "Tick the results that show the same thing, and type its name. Aim for 20, from several photos.",
  ],
  [
    "Retrain",
    "The model learns your labels and names every region again. Then correct what it is unsure of.",
  ],
];
const LISTS = { labels: "Labels", likely: "Likely matches", unsure: "Least sure" };
const EMPTY = {
  labels: "No labels here yet",
  likely: "Nothing to suggest yet",
  unsure: "No region here has a prediction and no label",
};

const itemsOf = ({ boxes = [], regions }) => [...boxes, ...regions];

async function fetchLabels(concept, total) {
  const items = [];
  for (let offset = 0; offset < total; offset += MOST)
    items.push(...itemsOf(await ask(`api/labels${query({ concept, offset, limit: MOST })}`)));
  return items;
}

const tab = (key, href, isCurrent, ...content) =>
  h("li", { key }, h("a", { href, "aria-current": isCurrent && "true" }, content));

function conceptTabs(chosen) {
  const tabs = concepts()
    .filter(({ name, labels }) => labels || name === chosen)
    .toSorted((first, second) => first.name.localeCompare(second.name))
    .map(({ name, labels }) =>
      tab(
        name,
        amended({ concept: name }),
        name === chosen,
        swatch(name),
        h("bdi", null, shown(name)),
        h("small", null, number(labels)),
      ),
    );
  const all = tab(null, amended({ concept: null }), !chosen, "All");
  return (
    (tabs.length > 0 || chosen) &&
    h("ul", { class: "chips", "aria-label": "Labelled concepts", ...ARROWS }, all, tabs)
  );
}

function conceptEditor(concept) {
  async function change(to) {
    if (await rename(concept, to)) go(amended({ concept: to }), { stay: true, replace: true });
    redraw();
  }
  const name = {
    name: "to",
    "aria-label": `New name of ${concept}`,
    placeholder: "New name",
    list: "concept-names",
  };
  return form(
    { key: concept, class: "row" },
    ({ elements }) => change(elements.to.value.trim()),
    h("input", { ...name, required: true, maxlength: 200, autocomplete: "off", autocapitalize: "none" }),
    h("button", null, "Rename"),
    h(
      "button",
      { type: "button", class: "quiet", onclick: () => change(null) },
      `Remove “${shown(concept)}”`,
    ),
  );
}

export function teach() {
  const [listing, grid] = [resource(), cardGrid()];

  return (params) => {
    const list = Object.hasOwn(LISTS, params.get("list")) ? params.get("list") : "labels";
    const asked = params.get("concept");
    const known = concepts().find(({ name }) => name.toLowerCase() === asked?.toLowerCase());
    const concept = known?.name ?? asked;
    const isLabels = list === "labels";
    const found = isLabels
      ? listing(`api/labels${query({ concept, ...paging(params) })}`)
      : listing(`api/suggestions${query({ kind: list, concept })}`, { held: grid.hasSelection() });
    const items = found.data ? itemsOf(found.data) : [];
    const total = found.data?.total ?? items.length;
    grid.fill(items, found.key?.replace(/offset=\d+/, "")); // a selection outlasts the turn of a page
    const selectAll = () =>
      total > items.length ? fetchLabels(concept, total).catch((error) => complain(error) ?? []) : items;
    const likened = list === "likely" && found.data?.concept;
    const tabs = Object.entries(LISTS).map(([name, text]) =>
      tab(name, amended({ list: name }), name === list, text),
    );
    const content = h(
      "div",
      { class: "sheet" },
      heading("h1", "Teach it a concept", null, undoButtons()),
      h(
        "ol",
        { class: "steps" },
        STEPS.map(([title, text]) => h("li", null, h("h2", null, title), h("p", null, text))),
      ),
      trainer(),
      h(
        "section",
        { class: "results" },
        h(
          "header",
          { class: "heading" },
          h("ul", { class: "segments", "aria-label": "Lists", ...ARROWS }, tabs),
          h(
            "p",
            null,
            found.data && count(total, isLabels ? "label" : "region"),
            likened && ` like your labels of “${shown(likened)}”`,
          ),
          h("div", { class: "row" }, !found.busy && grid.selectAll(total, selectAll)),
        ),
        conceptTabs(concept),
        isLabels && known?.labels > 0 && conceptEditor(concept),
        failure(found),
        found.data &&
          !items.length &&
          notice(EMPTY[list], [h("a", { href: "#/" }, "Open a photo"), " to give a label."]),
        h("div", { "aria-busy": String(found.busy) }, grid.draw()),
        isLabels && pager(params, found.data?.total),
      ),
    );
    return { title: "Teach", content };
  };
}
