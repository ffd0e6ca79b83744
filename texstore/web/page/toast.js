// One short message at a time, with perhaps an action.

import { h, redraw } from "./dom.js";
import { prose } from "./words.js";

const SECONDS = 12;
let [message, timer] = [null, null];

function dismiss() {
  message = null;
  redraw();
}

function expire() {
  if (document.querySelector(".toast:is(:hover, :focus-within)")) timer = setTimeout(expire, 1000);
  else dismiss();
}

export function toast(text, ...actions) {
  message = [h("span", null, prose(text)), actions];
  clearTimeout(timer);
  timer = setTimeout(expire, SECONDS * 1000);
  redraw();
}

export const complain = (error) => toast(error.message);

export function toasts() {
  const onclick = (event) => event.target.matches("a, .close") && dismiss();
  const close = h("button", { class: "close", "aria-label": "Dismiss" }, "×");
  return h(
    "div",
    { class: "toasts", role: "status", onclick },
    message && h("div", { class: "toast" }, message, close),
  );
}
