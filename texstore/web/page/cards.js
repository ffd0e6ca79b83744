// A grid of regions, any number of which can be selected and labelled at once.

import { withArrows } from "./arrows.js";
import { naming } from "./concepts.js";
import { h, isTyping } from "./dom.js";
import { labelForm } from "./labels.js";
import { picture } from "./pictures.js";
import { fileName, shown } from "./words.js";

/** `linkTo` gives the address that a region's card opens. Gives the grid and its "Select all" button. */
export function regionCards(regions, linkTo, signal) {
  let anchor = 0;
  const boxes = regions.map((region, at) =>
    h("input", {
      type: "checkbox",
      "aria-label": `Select region ${region.region} of ${shown(region.path)}`,
      onclick: (event) => select(at, event.target.checked, event.shiftKey),
    }),
  );
  const chosen = () => regions.filter((_, at) => boxes[at].checked).map(({ region }) => region);
  const tally = h("b", { role: "status" });

  function settle() {
    const size = chosen().length;
    if (!size && bar.contains(document.activeElement))
      cards[anchor].firstChild.focus({ preventScroll: true });
    tally.textContent = `${size} selected`;
    bar.hidden = !size;
    all.textContent = size === regions.length ? "Select none" : "Select all";
  }
  function select(at, checked, range) {
    const from = range ? anchor : at;
    for (const box of boxes.slice(Math.min(from, at), Math.max(from, at) + 1)) box.checked = checked;
    anchor = at;
    settle();
  }
  function selectAll(checked) {
    for (const box of boxes) box.checked = checked;
    settle();
  }

  const cards = regions.map((region, at) => {
    const toggle = (event) => {
      event.preventDefault();
      select(at, !boxes[at].checked, event.shiftKey);
    };
    const open = {
      id: `card-${region.region}`,
      href: linkTo(region),
      title: shown(region.path),
      // Once a selection has begun, a click adds to it. Enter, whose detail is 0, still opens the photo.
      onclick: (event) =>
        event.detail && !event.ctrlKey && !event.metaKey && (event.shiftKey || !bar.hidden) && toggle(event),
      onkeydown: (event) => event.key === " " && toggle(event),
    };
    const thumbnail = picture(`api/regions/${region.region}/thumbnail?size=360`, shown(region.path), signal);
    return h(
      "li",
      null,
      h("a", open, thumbnail),
      boxes[at],
      naming(region),
      h("bdi", { class: "file" }, fileName(region.path)),
    );
  });
  const all = h(
    "button",
    { id: "select-all", onclick: () => selectAll(chosen().length < regions.length) },
    "Select all",
  );
  const bar = h(
    "div",
    { class: "selection", role: "group", "aria-label": "Label the selection", hidden: true },
    tally,
    labelForm("label-selection", chosen),
    h(
      "button",
      { class: "close", "aria-label": "Clear the selection", onclick: () => selectAll(false) },
      "×",
    ),
  );

  const relabel = ({ detail: changed }) => {
    regions.forEach(({ region }, at) => {
      if (!changed.has(region)) return;
      cards[at].querySelector(".naming").replaceWith(naming(changed.get(region)));
      boxes[at].checked = false;
    });
    settle();
  };
  const shortcut = (event) => {
    if (event.key === "Escape") selectAll(false);
    if (event.key !== "l" || bar.hidden || isTyping(event) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    bar.querySelector("input").focus({ preventScroll: true });
  };
  addEventListener("labelled", relabel, { signal });
  addEventListener("keydown", shortcut, { signal });
  return [h("div", null, withArrows(h("ul", { class: "cards", "aria-label": "Regions" }, cards)), bar), all];
}
