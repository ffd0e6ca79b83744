// The filters that browsing and searching share.

import { query } from "./api.js";
import { sortedNames } from "./concepts.js";
import { choice, form, h } from "./dom.js";
import { resource } from "./live.js";
import { amended, go } from "./route.js";

const shares = (...values) => values.map((value) => [String(value / 100), `${value}%`]);
const FILTERS = {
  concept: { title: "Concept", choices: () => sortedNames().map((name) => [name, name]) },
  min_confidence: { title: "Least confidence", choices: () => shares(50, 70, 80, 90, 95) },
  min_area: { title: "Least area", choices: () => shares(1, 2, 5, 10, 25, 50) },
  under: { title: "Folder", example: "holidays/2019", list: "folder-names" },
  taken_from: { title: "Taken from", example: "2019-07" },
  taken_to: { title: "Taken to", example: "2019-08-15" },
};
let isOpen = false;

export function readFilters(params) {
  return Object.fromEntries([...params].filter(([name, value]) => Object.hasOwn(FILTERS, name) && value));
}

/** Make a panel. Drawing it gives its button and itself. */
export function filterPanel(names = Object.keys(FILTERS)) {
  const folders = resource();
  let typedFolder = "";
  const apply = (panel) => go(amended(Object.fromEntries(new FormData(panel))));

  function field(name, value) {
    const { title, choices, example, list } = FILTERS[name];
    const attributes = { name, id: `filter-${name}` };
    const oninput = list && ((event) => (typedFolder = event.target.value));
    const control = choices
      ? choice(attributes, [["", "Any"], ...choices()], value, () =>
          apply(document.getElementById("filters")),
        )
      : h("input", { ...attributes, value, list, oninput, placeholder: example, autocomplete: "off" });
    return h("label", null, h("span", null, title), control);
  }
  function suggestions() {
    const found = folders(`api/folders${query({ like: typedFolder || "/", limit: 30 })}`, {
      held: true,
    }).data;
    const options = found?.folders.map(({ path }) => h("option", { key: path, value: path }));
    return h("datalist", { id: "folder-names" }, options);
  }

  return (params) => {
    const active = names.filter((name) => params.get(name)).length;
    const cleared = amended(Object.fromEntries(names.map((name) => [name, null])));
    const clear = h(
      "a",
      { href: cleared, onclick: (event) => event.target.closest("form").reset() },
      "Clear",
    );
    const button = h(
      "button",
      { id: "show-filters", "aria-expanded": String(isOpen), onclick: () => (isOpen = !isOpen) },
      "Filters",
      active > 0 && h("span", { class: "badge" }, active),
    );
    const panel = form(
      { class: "filters", id: "filters", hidden: !isOpen },
      apply,
      names.map((name) => field(name, params.get(name) ?? "")),
      h("div", { class: "row" }, h("button", { id: "apply-filters" }, "Apply"), active > 0 && clear),
      isOpen && suggestions(),
    );
    return [button, panel];
  };
}
