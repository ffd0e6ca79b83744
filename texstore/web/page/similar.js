// What is like an example, with the controls of the search.

import { cardGrid } from "./cards.js";
import { concepts } from "./concepts.js";
import { choice, h, notice } from "./dom.js";
import { filterPanel, readFilters } from "./filters.js";
import { failure, resource } from "./live.js";
import { amended, go } from "./route.js";
import { count, shown } from "./words.js";

const SIZES = [12, 24, 48, 96, 240].map((size) => [String(size), `${size} nearest`]);
const COMMON = {
  texture: ["Texture", "Surfaces that look alike"],
  concept: ["Concept", "What the model takes for alike"],
  photo: ["Photo", "Copies of the whole photo, and similar photos"],
};
const sets = resource();

function comparison(by) {
  const names = sets("api/search/sets").data?.map(({ name }) => name) ?? [];
  const isClassified = concepts().some(({ predicted }) => predicted);
  const choose = (by) => go(amended({ by }));
  const option = ([name, [text, title]]) => {
    const disabled = name === "concept" && !isClassified;
    const input = h("input", {
      type: "radio",
      name: "by",
      checked: by === name,
      disabled,
      onclick: () => choose(name),
    });
    return h("label", { title: disabled ? "Classify the store first" : title }, input, text);
  };
  const others = names.filter((name) => !Object.hasOwn(COMMON, name)).map((name) => [name, shown(name)]);
  const other = Object.hasOwn(COMMON, by) ? "" : by;
  return [
    h(
      "div",
      { class: "segments", role: "radiogroup", "aria-label": "Compare by" },
      Object.entries(COMMON).map(option),
    ),
    others.length > 0 &&
      choice({ "aria-label": "Another feature set" }, [["", "Other…"], ...others], other, choose),
  ];
}

/**
 * Make a panel. `find(options, held)` gives the state of a search, whose data has the `hits`.
 * Drawing gives that state, the panel, and a button that leads to it on a narrow screen.
 */
export function similarPanel() {
  const [grid, filters] = [cardGrid(), filterPanel()];

  return (params, find) => {
    const [by, k, isCrowded] = [params.get("by") ?? "texture", params.get("k") ?? "24", params.has("all")];
    const options = { by, k, ...readFilters(params) };
    // While something is selected, a commit must not move the cards.
    const found = find({ ...options, per_photo: isCrowded ? null : 1 }, grid.hasSelection());
    const hits = found.data?.hits;
    grid.fill(hits ?? [], found.key);
    const [filterButton, panel] = filters(params);
    const onclick = () => go(amended({ all: isCrowded ? null : 1 }));
    const section = h(
      "section",
      { class: "similar results", "aria-label": "Similar regions", "aria-busy": String(found.busy) },
      h(
        "header",
        { class: "heading" },
        h("h2", null, "Similar by"),
        comparison(by),
        h(
          "div",
          { class: "row" },
          h(
            "label",
            { class: "check" },
            h("input", { type: "checkbox", checked: !isCrowded, onclick }),
            "One a photo",
          ),
          choice({ "aria-label": "How many results" }, SIZES, k, (k) => go(amended({ k }))),
          filterButton,
          grid.selectAll(),
        ),
      ),
      panel,
      failure(found, "That search did not work"),
      hits?.length === 0 && notice("Nothing matches", "Clear a filter to see more."),
      grid.draw({ ...options, all: params.get("all") }),
    );
    const outcome = found.busy ? "Searching…" : hits ? count(hits.length, "result") : "The search failed";
    const reach = () => document.querySelector(".similar").scrollIntoView();
    return {
      found,
      section,
      pointer: h("button", { class: "primary narrow onward", onclick: reach }, `${outcome} ↓`),
    };
  };
}
