// The filters that browsing and searching share.

import { concepts } from "./concepts.js";
import { form, h } from "./dom.js";
import { amended, go } from "./route.js";

const shares = (...values) => values.map((value) => [String(value / 100), `${value}%`]);
const FILTERS = {
  concept: { title: "Concept", choices: () => concepts().map(({ name }) => [name, name]) },
  min_confidence: { title: "Least confidence", choices: () => shares(50, 70, 80, 90, 95) },
  min_area: { title: "Least area", choices: () => shares(1, 2, 5, 10, 25, 50) },
  under: { title: "Folder", example: "holidays/2019" },
  taken_from: { title: "Taken from", example: "2019-07" },
  taken_to: { title: "Taken to", example: "2019-08-15" },
};
let open = false;

export function readFilters(params) {
  return Object.fromEntries([...params].filter(([name, value]) => Object.hasOwn(FILTERS, name) && value));
}

/** A list that also offers `value`, which a typed address may have set to anything. */
export function choice(attributes, options, value) {
  const all = options.some(([one]) => one === value) ? options : [...options, [value, value]];
  return h(
    "select",
    attributes,
    all.map(([one, text]) => h("option", { value: one, selected: one === value }, text)),
  );
}

/** Give a button, and the panel that it opens. */
export function filterControls(params, names = Object.keys(FILTERS)) {
  const apply = () => go(amended(Object.fromEntries(new FormData(panel))));
  const fields = names.map((name) => {
    const { title, choices, example } = FILTERS[name];
    const [value, attributes] = [params.get(name) ?? "", { name, id: `filter-${name}` }];
    const control = choices
      ? choice({ ...attributes, onchange: apply }, [["", "Any"], ...choices()], value)
      : h("input", { ...attributes, value, placeholder: example, autocomplete: "off" });
    return h("label", null, h("span", null, title), control);
  });
  const active = names.filter((name) => params.get(name)).length;
  const cleared = amended(Object.fromEntries(names.map((name) => [name, null])));
  const panel = form(
    { class: "filters", id: "filters", hidden: !open },
    apply,
    fields,
    h(
      "div",
      { class: "row" },
      h("button", { id: "apply-filters" }, "Apply"),
      active > 0 && h("a", { href: cleared }, "Clear"),
    ),
  );
  const onclick = () => {
    open = !open;
    panel.hidden = !open;
    button.ariaExpanded = open;
  };
  const button = h(
    "button",
    { id: "show-filters", "aria-expanded": String(open), "aria-controls": "filters", onclick },
    "Filters",
    active > 0 && h("span", { class: "badge" }, active),
  );
  return [button, panel];
}
