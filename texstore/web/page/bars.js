// A photo's regions as a chart: a bar for each concept, and in it a piece for each region.

import { ARROWS } from "./arrows.js";
import { colourOf, nameOf } from "./concepts.js";
import { h } from "./dom.js";
import { percent, shown } from "./words.js";

/** `point` is told which region the pointer or the focus is on. */
export function regionBars(regions, chosen, linkTo, point) {
  const piece = ({ region, area, label, concept }) => {
    const text = `${shown(label || concept || "unclassified")}${label ? " (label)" : ""}, ${percent(area)} of the photo`;
    const [enter, leave] = [() => point(region), () => point(null)];
    const attributes = {
      id: `piece-${region}`,
      href: linkTo(region),
      class: label ? "marked" : null,
      title: text,
      "aria-label": `Region ${region}: ${text}`,
      "aria-current": region === chosen && "true",
    };
    const pointing = { onpointerenter: enter, onfocus: enter, onpointerleave: leave, onblur: leave };
    return h("li", { key: region, "--share": area / bars[0].share }, h("a", { ...attributes, ...pointing }));
  };
  const bars = [...Map.groupBy(regions, nameOf)]
    .map(([name, own]) => ({ name, own, share: own.reduce((sum, { area }) => sum + area, 0) }))
    .sort((first, second) => second.share - first.share);
  const rows = bars.map(({ name, own, share }) => [
    h("bdi", { key: name }, shown(name || "unclassified")),
    h("small", { key: name }, percent(share)),
    h("ul", { key: name, "--colour": colourOf(name) }, own.map(piece)),
  ]);
  return h("div", { class: "bars", role: "group", "aria-label": "Its regions", ...ARROWS }, rows);
}
