// The address after # holds all that a view shows, so links and the back button work.
// Each entry of the history also keeps its scroll position and focus.

import { acceptLink, query } from "./api.js";
import { redraw } from "./dom.js";
import { isLoading, poll, retry } from "./live.js";

const TOP_BAR = 76;
const places = new Map();
let [entry, arrival] = [null, null];

export function here() {
  const [path, ...rest] = location.hash.slice(1).split("?");
  return { path: path || "/", params: new URLSearchParams(rest.join("?")) };
}

export const link = (path, values = {}) => `#${path}${query(values)}`;

/** This view's address with some parameters changed. It leads to the first page, unless they say otherwise. */
export function amended(changes) {
  const { path, params } = here();
  const values = Object.fromEntries([...params.keys()].map((name) => [name, params.getAll(name)]));
  return link(path, { ...values, offset: null, ...changes });
}

/** Within a view, this scrolls up to the start of its results, unless told to `stay`. */
export function go(address, { stay = false, replace = false } = {}) {
  retry();
  if (address === amended({ offset: here().params.get("offset") })) return;
  const from = here().path;
  history[replace ? "replaceState" : "pushState"](null, "", address);
  enter();
  const results = document.querySelector(".results")?.getBoundingClientRect().top ?? 0;
  if (here().path !== from) arrival = { top: 0, focused: "main" };
  else if (!stay) scrollBy(0, Math.min(0, results - TOP_BAR));
}

function enter() {
  places.set(entry, { top: scrollY, focused: document.activeElement.id, isReturn: true });
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  arrival = null;
}

/** Call after each drawing. A place that is returned to may not exist until its view has loaded. */
export function settlePlace() {
  if (!arrival) return;
  scrollTo(0, arrival.top);
  document.getElementById(arrival.focused)?.focus({ preventScroll: true });
  if (!arrival.isReturn || !isLoading()) arrival = null;
}

export async function followAddress() {
  if (location.hash.startsWith("#token=")) await acceptLink().then(poll);
  enter();
  arrival = places.get(entry) ?? { top: 0 };
  retry();
  redraw();
}

history.scrollRestoration = "manual";
addEventListener("popstate", followAddress);
for (const type of ["wheel", "pointerdown", "keydown"])
  addEventListener(type, () => (arrival = null), { passive: true, capture: true });
addEventListener("click", (event) => {
  const address = event.target.closest("a[href^='#/']")?.getAttribute("href");
  if (!address || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
});
