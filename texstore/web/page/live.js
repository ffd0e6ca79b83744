// Follow the server, and keep what the views have fetched from it up to date.

import { ask } from "./api.js";
import { h, notice, redraw } from "./dom.js";
import { prose } from "./words.js";

const POLL = 1000;
const BUSY_POLL = 400;
const PATIENCE = 15_000;

/** What the last poll found. `store` is the store's identity, and null before the first ingest. */
export const live = { polls: 0, store: undefined, version: null, retraining: { state: "idle" }, error: null };
export const isLocked = () => live.error?.status === 401;

const loads = new Set();
let [edits, attempts, timer, newest] = [0, 0, null, null];

export async function poll() {
  clearTimeout(timer);
  const mine = (newest = ask("api/version", { signal: AbortSignal.timeout(PATIENCE) }));
  const found = await mine.then(
    (state) => ({ ...state, polls: live.polls + 1, error: null }),
    (error) => ({ error }),
  );
  if (mine !== newest) return;
  Object.assign(live, found);
  const isBusy = live.retraining.state === "running";
  if (!isLocked() && !document.hidden) timer = setTimeout(poll, isBusy ? BUSY_POLL : POLL);
  dispatchEvent(new Event("polled"));
  redraw();
}

export const isLoading = () => loads.size > 0;

/** Have every failed request made again. */
export function retry() {
  attempts += 1;
  redraw();
}

/** Fetch again after an edit of our own. It resolves when what is on the screen includes that edit. */
export async function refresh() {
  edits += 1;
  await poll();
  do await Promise.all([...loads, new Promise(setTimeout)]);
  while (isLoading());
}

/**
 * Make a place for one answer of the server. A view calls it while it is drawn, with the request that it
 * needs now, and gets the state: `data` and `error`; `key`, the request that they answer; and `busy`.
 *
 * Only the newest request is heeded, so answers cannot overtake each other. It is made again after each
 * commit (unless `held`), or when `beat` changes, and meanwhile the old answer stays.
 */
export function resource(load = ask) {
  const state = { data: null, error: null, key: null, busy: false };
  let [asked, flight] = [{}, null];

  function send(path, options, key) {
    flight?.abort();
    const { signal } = (flight = new AbortController());
    const answer = load(path, { ...options, signal }).then(
      (data) => ({ data, error: null }),
      (error) => ({ data: error.passing && key === state.key ? state.data : null, error }),
    );
    const done = answer.then((found) => {
      loads.delete(done);
      if (signal.aborted) return;
      Object.assign(state, found, { key });
      flight = null;
      redraw();
    });
    loads.add(done);
  }

  return (path, { held, beat, ...options } = {}) => {
    const key = JSON.stringify([path, options.json]);
    const now = { key, edits, attempts, beat, polls: live.polls, version: live.version };
    const differs = (name) => now[name] !== asked[name];
    const isStale = differs("edits") || differs("beat") || (!held && differs("version"));
    const isRetried = state.error && (differs("attempts") || (state.error.passing && differs("polls")));
    // A stale answer that is under way is awaited, or a stream of commits would let none arrive.
    if (differs("key") || (!flight && (isStale || isRetried))) {
      asked = now;
      send(path, options, key);
    }
    state.busy = state.key !== key || Boolean(flight && state.error);
    return state;
  };
}

/** What to show in the place of an answer that could not be had. */
export function failure({ data, error }, title = "That did not work", ...more) {
  const again = h("button", { onclick: retry }, "Try again");
  return !data && error && notice(title, prose(error.message), h("div", { class: "row" }, again, more));
}

addEventListener("storage", poll); // another tab has changed the token
addEventListener("online", poll);
document.addEventListener("visibilitychange", poll);
