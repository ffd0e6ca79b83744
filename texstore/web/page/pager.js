// Page through a long list.

import { h } from "./dom.js";
import { amended } from "./route.js";
import { number } from "./words.js";

const PAGE = 60;

export const paging = (params, name = "offset") => ({
  offset: Math.max(0, parseInt(params.get(name)) || 0),
  limit: PAGE,
});

/** `name` is the parameter that holds the offset, for a view with several lists. */
export function pager(params, total, name = "offset") {
  const { offset } = paging(params, name);
  if (total == null || (!offset && total <= PAGE)) return null;
  const step = (text, to, isOpen) => {
    const href = isOpen && amended({ offset: params.get("offset"), [name]: Math.max(0, to) || null });
    return h("a", { class: "button", href, "aria-disabled": !isOpen && "true" }, text);
  };
  const range =
    offset < total ? `${number(offset + 1)} to ${number(Math.min(total, offset + PAGE))}` : "None";
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    step("Previous", Math.min(offset, total) - PAGE, offset > 0),
    h("span", null, `${range} of ${number(total)}`),
    step("Next", offset + PAGE, offset + PAGE < total),
  );
}
