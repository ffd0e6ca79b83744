// The address after # holds all that a view shows, so links and the back button work.

import { query } from "./api.js";

export function here() {
  const [path, ...rest] = location.hash.slice(1).split("?");
  return { path: path || "/", params: new URLSearchParams(rest.join("?")) };
}

export const link = (path, values = {}) => `#${path}${query(values)}`;

/** This view's address with some parameters changed. It leads to the first page, unless they say otherwise. */
export function amended(changes) {
  const { path, params } = here();
  const values = Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)]));
  return link(path, { ...values, page: null, ...changes });
}

export function go(address) {
  location.hash = address;
}

export const redraw = () => dispatchEvent(new Event("redraw"));
