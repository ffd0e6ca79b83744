// One short message at a time, with perhaps an action.

import { h, put } from "./dom.js";
import { prose } from "./words.js";

const SECONDS = 12;
const holder = document.getElementById("toasts");
let timer;

function expire() {
  if (holder.matches(":hover, :focus-within")) timer = setTimeout(expire, 1000);
  else put(holder);
}

holder.onclick = (event) => event.target.matches("a, .close") && put(holder);

export function toast(text, ...actions) {
  const close = h("button", { class: "close", "aria-label": "Dismiss" }, "×");
  put(holder, h("div", { class: "toast" }, h("span", null, prose(text)), actions, close));
  clearTimeout(timer);
  timer = setTimeout(expire, SECONDS * 1000);
}

export function complain(error) {
  if (error.name !== "AbortError") toast(error.message);
}
