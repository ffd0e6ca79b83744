// The store's concepts and their colours.

import { h } from "./dom.js";
import { pendingLabel } from "./labels.js";
import { resource } from "./live.js";
import { percent, shown } from "./words.js";

const listing = resource();

/** The commonest first. */
export const concepts = () => listing("api/concepts").data ?? [];
export const colourOf = (name) => concepts().find((one) => one.name === name)?.colour ?? "#8c8c8c";
export const nameOf = ({ label, concept }) => label || concept;
export const swatch = (name) => h("span", { class: "swatch", "--colour": colourOf(name) });

export const sortedNames = () =>
  [...new Set([...concepts().map(({ name }) => name), "unknown"])].sort(new Intl.Collator("en").compare);

export const conceptNames = () =>
  h(
    "datalist",
    { id: "concept-names" },
    sortedNames().map((value) => h("option", { key: value, value })),
  );

/** The label of a region or a box, or else its prediction with the confidence. */
export function naming(item) {
  const { label, concept, confidence } = item;
  const pending = pendingLabel(item);
  const name = pending || nameOf(item);
  const sure = concept && concept !== "unknown" && h("small", null, percent(confidence));
  const note = label ? h("small", { class: "labelled" }, "label") : sure;
  return h(
    "span",
    { class: "naming" },
    swatch(name),
    h("bdi", null, shown(name || (item.region == null ? "no label" : "unclassified"))),
    pending === undefined ? note : h("small", null, "saving…"),
  );
}
