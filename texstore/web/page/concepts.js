// The store's concepts and their colours.

import { ask } from "./api.js";
import { h, put } from "./dom.js";
import { percent, shown } from "./words.js";

let known = new Map();

export const concepts = () => [...known.values()];
export const colourOf = (name) => known.get(name)?.colour ?? "#8c8c8c";
export const nameOf = ({ label, concept }) => label || concept;
export const swatch = (name) => h("span", { class: "swatch", "--colour": colourOf(name) });

export async function loadConcepts(signal) {
  known = new Map((await ask("api/concepts", { signal })).map((concept) => [concept.name, concept]));
  put(
    document.getElementById("concept-names"),
    [...known.keys()].map((value) => h("option", { value })),
  );
}

/** A region's label, or else its prediction with the confidence. */
export function naming({ label, concept, confidence }) {
  const name = nameOf({ label, concept });
  const sure = concept && concept !== "unknown" && h("small", null, percent(confidence));
  return h(
    "span",
    { class: "naming" },
    swatch(name),
    h("bdi", null, shown(name || "unclassified")),
    label ? h("small", { class: "labelled" }, "label") : sure,
  );
}
