// A grid of regions or boxes, any number of which can be selected and labelled at once.

import { query } from "./api.js";
import { ARROWS } from "./arrows.js";
import { naming } from "./concepts.js";
import { h, redraw } from "./dom.js";
import { labelForm } from "./field.js";
import { keyOf } from "./labels.js";
import { picture } from "./pictures.js";
import { link } from "./route.js";
import { fileName, number, shown } from "./words.js";

/** `file` says which of several identical photos is meant. */
export const photoLink = ({ image, root, path }, values) =>
  link(`/photo/${image}`, { ...values, file: `${root}/${path}` });

function thumbnail({ region, image, box, path, copy }) {
  const isWhole = copy != null; // a hit of a search by photo
  const address =
    region == null || isWhole
      ? `api/images/${image}/thumbnail${query({ size: 360, box: isWhole ? null : box.join(",") })}`
      : `api/regions/${region}/thumbnail?size=360`;
  return picture(address, shown(path));
}

export function cardGrid() {
  const field = labelForm("label-selection");
  let [selected, items, list, anchor] = [new Map(), [], null, null];

  const add = (more) => more.forEach((item) => selected.set(keyOf(item), item));
  const isSelected = (item) => selected.has(keyOf(item));
  const focusCard = () =>
    document.getElementById(anchor ?? keyOf(items[0] ?? {}))?.focus({ preventScroll: true });

  function toggle(item, isRange) {
    const ends = [item, (isRange && items.find((one) => keyOf(one) === anchor)) || item].map((end) =>
      items.indexOf(end),
    );
    const range = items.slice(Math.min(...ends), Math.max(...ends) + 1);
    if (isSelected(item)) for (const one of range) selected.delete(keyOf(one));
    else add(range);
    anchor = keyOf(item);
  }
  function clear() {
    if (document.activeElement.closest(".selection")) focusCard();
    selected = new Map();
  }

  function card(item, options) {
    const tick = (event) => {
      event.preventDefault();
      toggle(item, event.shiftKey);
    };
    const open = {
      id: keyOf(item),
      href: photoLink(item, {
        ...options,
        region: item.region,
        box: item.region == null ? item.box.join(",") : null,
      }),
      title: shown(item.path),
      // Once a selection has begun, a click adds to it. Enter, whose detail is 0, still opens the photo.
      onclick: (event) =>
        event.detail && !event.ctrlKey && !event.metaKey && (event.shiftKey || selected.size) && tick(event),
      onkeydown: (event) => event.key === " " && tick(event),
    };
    const box = h("input", {
      type: "checkbox",
      checked: isSelected(item),
      "aria-label": `Select ${item.region == null ? "a box" : `region ${item.region}`} of ${shown(item.path)}`,
      onclick: (event) => toggle(item, event.shiftKey),
    });
    return h(
      "li",
      { key: keyOf(item) },
      h("a", open, thumbnail(item), item.copy && h("span", { class: "flag" }, "copy")),
      box,
      naming(item),
      h("bdi", { class: "file" }, fileName(item.path)),
    );
  }

  function bar() {
    const chosen = [...selected.values()];
    const entry = field(chosen, clear, () => selected.size || add(chosen));
    if (!chosen.length) return null;
    return h(
      "div",
      { class: "selection", role: "group", "aria-label": "Label the selection" },
      h("b", { role: "status" }, `${number(chosen.length)} selected`),
      entry,
      h("button", { class: "close", "aria-label": "Clear the selection", onclick: clear }, "×"),
    );
  }

  return {
    hasSelection: () => selected.size > 0,

    /** Say what the grid holds. When it is another list, only what is still to be seen stays selected. */
    fill(shownItems, name) {
      const former = selected;
      items = shownItems;
      if (name === list) return;
      [list, selected] = [name, new Map()];
      add(items.filter((item) => former.has(keyOf(item))));
    },

    /** For a list of several pages, `fetchAll` gives all its items. */
    selectAll(total = items.length, fetchAll = async () => items) {
      const isAll = selected.size >= total;
      async function onclick() {
        if (isAll) return clear();
        const [asked, all] = [list, await fetchAll()];
        if (asked === list) add(all);
        redraw();
      }
      const text = isAll ? "Select none" : `Select all${total > items.length ? ` ${number(total)}` : ""}`;
      return total > 0 && h("button", { id: "select-all", onclick }, text);
    },

    /** `options` go into the address that a card opens. */
    draw: (options) =>
      h(
        "div",
        { class: "grid" },
        h(
          "ul",
          { class: "cards", "aria-label": "Regions", ...ARROWS },
          items.map((item) => card(item, options)),
        ),
        bar(),
      ),
  };
}

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented) document.querySelector(".selection .close")?.click();
});
