// The model in use, and retraining it. The end of a run is announced whichever view is open.

import { ask } from "./api.js";
import { browseLink } from "./browse.js";
import { concepts, swatch } from "./concepts.js";
import { choice, h } from "./dom.js";
import { live, poll, resource } from "./live.js";
import { saved } from "./labels.js";
import { here } from "./route.js";
import { complain, toast } from "./toast.js";
import { count, number, prose, shown } from "./words.js";

const LEVELS = [
  ["", "Learn what suits the labels"],
  ["regions", "Learn regions: tags"],
  ["patches", "Learn patches: texture maps"],
];
const inUse = resource();
let [level, isStarting, wasRunning] = ["", false, false];

export const model = () => inUse("api/model").data;

export function modelName({ id, origin, method, on }) {
  if (!id) return "No model has classified the store yet";
  if (origin === "starter") return "The starter model";
  return `Model ${id} (${method} on ${on}, ${origin === "file" ? "from a file" : "trained on your labels"})`;
}

export const progressBar = (label, done, total) =>
  h("progress", { "aria-label": label, max: total, value: total ? done : null });

async function start(json) {
  if (isStarting) return;
  isStarting = true;
  await saved(); // it must learn the labels that are still on their way
  await ask("api/retrain", { json }).catch(complain);
  await poll();
  isStarting = false;
}

function outcome({ state, step, done, total, report, learned, reset }) {
  if (state === "running")
    return [
      h("p", null, step, total ? `: ${number(done)} of ${number(total)}` : "…"),
      progressBar("Retraining", done, total),
    ];
  if (state === "failed")
    return [h("h3", { class: "bad" }, "Retraining failed"), h("p", null, prose(report.join(" ")))];
  const found = concepts().filter(({ name }) => learned.includes(name) && !reset);
  const see = ({ name, photos }) =>
    h(
      "a",
      { class: "button", href: browseLink(name) },
      swatch(name),
      `See ${shown(name)} in ${count(photos, "photo")}`,
    );
  return [
    h("h3", null, reset ? "The starter is back" : "The model is retrained"),
    h(
      "div",
      { class: "row" },
      found.length ? found.map(see) : h("a", { class: "button", href: "#/" }, "Browse the result"),
    ),
    h("p", { class: "hint" }, report.join(" ")),
  ];
}

function standing(current, labelled) {
  if (current.up_to_date) return labelled.length ? "It has all your labels." : "Label some regions first.";
  if (!labelled.length) return "Its labels are gone. Retrain to go back to the starter.";
  const fresh = labelled
    .filter(({ name, predicted }) => !predicted && name !== "unknown")
    .map(({ name }) => shown(name));
  return h(
    "b",
    null,
    "It lacks your newest labels.",
    fresh.length > 0 && ` Not yet in the model: ${fresh.join(", ")}.`,
  );
}

export function trainer() {
  const [current, run] = [model(), live.retraining];
  if (!current) return null;
  const labelled = concepts().filter(({ labels }) => labels);
  const isBusy = isStarting || run.state === "running";
  const action = (attributes, text, json, isIdle) =>
    h(
      "button",
      { ...attributes, "aria-disabled": isIdle && "true", onclick: () => isIdle || start(json) },
      text,
    );
  return h(
    "section",
    { class: "panel trainer" },
    h(
      "div",
      { class: "row" },
      action(
        { id: "retrain", class: "primary" },
        "Retrain",
        { on: level || null },
        isBusy || (!labelled.length && current.up_to_date),
      ),
      choice({ "aria-label": "What to learn" }, LEVELS, level, (chosen) => (level = chosen)),
      h("p", { class: "hint" }, `${modelName(current)}. `, standing(current, labelled)),
      current.id &&
        current.origin !== "starter" &&
        action({ class: "quiet" }, "Go back to the starter", { reset: true }, isBusy),
    ),
    h("div", { class: "outcome", role: "status" }, run.state !== "idle" && outcome(run)),
  );
}

addEventListener("polled", () => {
  const { state } = live.retraining;
  if (wasRunning && (state === "done" || state === "failed") && here().path !== "/teach")
    toast(
      state === "done" ? "The model is retrained." : "Retraining failed.",
      h("a", { href: "#/teach" }, "See the result"),
    );
  wasRunning = state === "running";
});
