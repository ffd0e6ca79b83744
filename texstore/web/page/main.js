// Show the view that the address names.
//
// A view is an async function of {id, params, signal}. It gives a title and an element, and perhaps `update`
// (to follow new parameters in place), `focus`, or `awaited` (to be drawn again until the store has photos).

import { acceptLink } from "./api.js";
import { browse } from "./browse.js";
import { loadConcepts } from "./concepts.js";
import { keepingFocus, put } from "./dom.js";
import { obstacle } from "./obstacles.js";
import { photo } from "./photo.js";
import { here } from "./route.js";
import { status } from "./status.js";
import { teach } from "./teach.js";
import { acceptUploads, upload } from "./upload.js";

const VIEWS = new Map(Object.entries({ browse, photo, upload, teach, status }));
const RETRY = 2000;
const main = document.querySelector("main");
const left = new Map(); // where the user was in each entry of the history
let current = { life: new AbortController() };
let pending = null;

async function build(name, context) {
  try {
    if (!VIEWS.has(name) || !/^\d*$/.test(context.id)) throw new Error("There is no such page.");
    await loadConcepts(context.signal);
    return await VIEWS.get(name)(context);
  } catch (error) {
    return obstacle(error);
  }
}

async function show({ afresh = false } = {}) {
  if (location.hash.startsWith("#token=")) {
    await acceptLink();
    afresh = true;
  }
  const { path, params } = here();
  if (!history.state) history.replaceState(Math.random(), "");
  left.set(current.entry, { top: scrollY, focused: document.activeElement.id });
  pending?.abort();
  if (!afresh && path === current.path && current.update) {
    main.ariaBusy = false;
    current.entry = history.state;
    return current.update(params);
  }
  const life = (pending = new AbortController());
  const [, section, id = ""] = path.split("/");
  const name = section || "browse";
  main.ariaBusy = !afresh;
  const view = await build(name, { id, params, signal: life.signal });
  if (life.signal.aborted) return;
  current.life.abort();
  const isFirst = !current.path;
  current = { ...view, path, life, entry: history.state };
  pending = null;
  document.title = `${view.title} · texstore`;
  for (const tab of document.querySelectorAll("[data-section]"))
    tab.ariaCurrent = tab.dataset.section === name ? "page" : null;
  keepingFocus(() => put(main, view.element), main);
  main.ariaBusy = false;
  const before = isFirst ? null : left.get(current.entry);
  (view.focus ?? document.getElementById(before?.focused))?.focus({ preventScroll: true });
  scrollTo(0, before?.top ?? 0);
  if (view.awaited) setTimeout(() => life.signal.aborted || show({ afresh: true }), RETRY);
}

history.scrollRestoration = "manual";
document.getElementById("skip").onclick = () => main.focus();
addEventListener("hashchange", () => show());
addEventListener("redraw", () => show({ afresh: true }));
acceptUploads();
show();
