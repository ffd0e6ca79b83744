// Give labels and take them back. Each change is announced as a "labelled" event, with the regions by id.

import { ask } from "./api.js";
import { loadConcepts } from "./concepts.js";
import { form, h, isTyping } from "./dom.js";
import { complain, toast } from "./toast.js";
import { count } from "./words.js";

const undoable = [];

async function change(path, json) {
  const { regions, undo } = await ask(path, { json });
  await loadConcepts();
  dispatchEvent(new CustomEvent("labelled", { detail: new Map(regions.map((one) => [one.region, one])) }));
  return { label: regions[0].label, undo };
}

async function undoLast() {
  const last = undoable.pop();
  if (!last) return;
  try {
    await change("api/labels/undo", last);
    toast(`Undone for ${count(last.regions.length, "region")}.`);
  } catch (error) {
    if (!error.status) undoable.push(last); // the server never saw it
    complain(error);
  }
}

/** A field and buttons that label whichever regions `chosen` gives at the time. */
export function labelForm(id, chosen) {
  let busy = false;
  const send = async (concept) => {
    if (busy) return;
    busy = true;
    try {
      const regions = chosen();
      const { label, undo } = await change("api/labels", { regions, concept });
      const what = count(regions.length, "region");
      undoable.push(undo);
      toast(
        label ? `Labelled ${what} as “${label}”.` : `Removed the labels of ${what}.`,
        h("button", { onclick: undoLast }, "Undo"),
        label && !location.hash.startsWith("#/teach") ? h("a", { href: "#/teach" }, "Retrain…") : null,
      );
    } catch (error) {
      complain(error);
    }
    busy = false;
  };
  const name = h("input", {
    id,
    list: "concept-names",
    placeholder: "Name a concept",
    "aria-label": "Concept",
    required: true,
    maxlength: 200,
    autocomplete: "off",
  });
  return form(
    { class: "row label-form" },
    () => send(name.value),
    name,
    h("button", { class: "primary" }, "Label"),
    h("button", { type: "button", class: "quiet", onclick: () => send(null) }, "Remove label"),
  );
}

addEventListener("keydown", (event) => {
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !(isTyping(event) && event.target.value))
    undoLast();
});
