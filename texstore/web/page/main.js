// The frame of the page, and in it the view that the address names.
//
// A view is made once for its path, and holds its own state. It is a function from the address's parameters
// to a title and a description of its content, and is called again after every change.

import { browse } from "./browse.js";
import { conceptNames } from "./concepts.js";
import { copies } from "./copies.js";
import { h, mount, notice } from "./dom.js";
import { unsaved } from "./labels.js";
import { isLocked, live, poll } from "./live.js";
import { noStoreYet, tokenView } from "./obstacles.js";
import { photo } from "./photo.js";
import { followAddress, here, settlePlace } from "./route.js";
import { problems, status } from "./status.js";
import { teach } from "./teach.js";
import { toasts } from "./toast.js";
import { dropVeil, upload, uploadButton } from "./upload.js";
import { count, prose } from "./words.js";

const VIEWS = new Map(Object.entries({ "": browse, photo, upload, copies, teach, status }));
const KEPT_VIEWS = 12; // so that Back finds a selection as it was left
const views = new Map();

function currentView() {
  const { path, params } = here();
  const [, name, id = ""] = path.split("/");
  if (isLocked()) {
    views.clear();
    return tokenView();
  }
  if (live.store === undefined) return { title: "Loading" };
  if (!live.store && name !== "status") return noStoreYet(problems());
  if (!VIEWS.has(name) || !/^\d*$/.test(id))
    return { title: "Error", content: notice("There is no such page", h("a", { href: "#/" }, "Browse")) };
  const key = `${live.store} ${path}`;
  const view = views.get(key) ?? VIEWS.get(name)(id);
  views.delete(key);
  views.set(key, view);
  if (views.size > KEPT_VIEWS) views.delete(views.keys().next().value);
  return { ...view(params), key };
}

function topBar(isOpen) {
  const tab = (path, ...content) =>
    h("a", { href: `#${path}`, "aria-current": here().path === path && "page" }, content);
  const isTraining = live.retraining.state === "running";
  const trouble = isOpen && problems().join("\n");
  return h(
    "header",
    { class: "top" },
    h(
      "a",
      { class: "brand", href: "#/", "aria-label": "texstore" },
      h("img", { src: "page/icon.svg", alt: "" }),
      h("span", null, "texstore"),
    ),
    h(
      "nav",
      { "aria-label": "Sections" },
      tab("/", "Browse"),
      tab("/teach", "Teach", isTraining && h("span", { class: "pulse", title: "Retraining" })),
      tab("/status", "Status", trouble && h("span", { class: "alarm", title: trouble })),
    ),
    uploadButton(),
  );
}

function banner() {
  const waiting = unsaved() > 0 && ` ${count(unsaved(), "change")} to labels will be saved when it is back.`;
  return h("p", { class: "banner", role: "alert" }, prose(live.error.message), live.error.passing && waiting);
}

function page() {
  const { title, content, key } = currentView();
  const isOpen = live.store !== undefined && !isLocked();
  const skip = () => document.getElementById("main").focus();
  document.title = `${title} · texstore`;
  return h(
    "body",
    { drawn: settlePlace },
    h("button", { class: "skip primary", onclick: skip }, "Skip to content"),
    topBar(isOpen),
    live.error && !isLocked() && banner(),
    h("main", { id: "main", tabindex: -1 }, h("div", { key: key ?? title }, content)),
    dropVeil(),
    toasts(),
    isOpen && live.store && conceptNames(),
  );
}

// The first click of a double click may take its button away. The second must not act on what lay beneath.
let clicked = null;
function ignoreStrayClick(event) {
  if (event.detail < 2 || !clicked || clicked.isConnected) return (clicked = event.target);
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreStrayClick, { capture: true });
await followAddress();
mount(document.body, page);
poll();
