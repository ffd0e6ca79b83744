// Page through a long list.

import { h } from "./dom.js";
import { amended } from "./route.js";
import { number } from "./words.js";

export const PAGE = 60;

const pageOf = (params) => Math.max(1, parseInt(params.get("page")) || 1);

export const paging = (params) => ({ offset: (pageOf(params) - 1) * PAGE, limit: PAGE });

export function pager(params, total) {
  const [page, last] = [pageOf(params), Math.max(1, Math.ceil(total / PAGE))];
  if (last === 1 && page === 1) return null;
  const step = (text, to) => {
    const open = to >= 1 && to <= last;
    return h(
      "a",
      { class: "button", href: open && amended({ page: to }), "aria-disabled": !open && "true" },
      text,
    );
  };
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages" },
    step("Previous", Math.min(page - 1, last)),
    h("span", null, `Page ${number(page)} of ${number(last)}`),
    step("Next", page + 1),
  );
}
