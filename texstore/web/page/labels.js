// Change labels, one change after another in the order in which they were asked for, with undo and redo.

import { ask } from "./api.js";
import { h, isTyping, redraw } from "./dom.js";
import { refresh } from "./live.js";
import { here } from "./route.js";
import { complain, toast } from "./toast.js";
import { count } from "./words.js";

export const MOST = 1000; // regions in one request
const RETRY = 1000;

// A step has the `text` that announced it, and the `undos` that reverse it.
const [done, undone] = [[], []];
const pending = new Map(); // for each region or box on its way to the screen, the labelling that took it
let [queue, waiting] = [Promise.resolve(), 0];

/** An item is a region, or a box in an image. */
export const keyOf = ({ region, image, box }) =>
  region == null ? `box-${image}-${box}` : `region-${region}`;
export const pendingLabel = (item) => pending.get(keyOf(item))?.concept;
export const unsaved = () => waiting;
export const saved = () => queue;

/** Run a job after those before it, and tell whether it succeeded. */
function enqueue(job, onShown) {
  waiting += 1;
  redraw();
  queue = queue.then(job).then(
    () => true,
    (error) => Boolean(complain(error)),
  );
  queue
    .then(() => (waiting -= 1))
    .then(refresh)
    .then(onShown)
    .then(redraw);
  return queue;
}

/** Wait out a drop of the network: the change was asked for, and later ones depend on it. */
async function post(path, json) {
  for (;;) {
    try {
      return await ask(path, { json });
    } catch (error) {
      if (!error.passing) throw error;
      await new Promise((resume) => setTimeout(resume, RETRY));
    }
  }
}

/** Make the requests of one step. If one fails, those before it can still be undone. */
async function perform(requests, announce) {
  const step = { undos: [] };
  let [changed, label] = [0, null];
  for (const request of requests) {
    const reply = await post(...request);
    [changed, label] = [changed + reply.changed, reply.label];
    if (reply.changed && step.undos.unshift(reply.undo) === 1) {
      done.push(step);
      undone.length = 0;
    }
  }
  step.text = announce(changed, label);
  const onward = label && here().path !== "/teach" && h("a", { href: "#/teach" }, "Retrain…");
  toast(step.text, changed > 0 && reversal("Undo", undo, step), onward);
}

/** Label regions and boxes. A null concept removes their labels. */
export function label(items, concept) {
  const requests = [];
  for (const [kind, group] of Map.groupBy(items, ({ region }) => (region == null ? "boxes" : "regions"))) {
    const places = group.map(({ region, image, box }) => region ?? { image, box });
    for (let at = 0; at < places.length; at += MOST)
      requests.push(["api/labels", { [kind]: places.slice(at, at + MOST), concept }]);
  }
  const boxes = items.filter(({ region }) => region == null).length;
  const some = (size) =>
    boxes === 1 && items.length === 1 ? "the box" : count(size, boxes ? "area" : "region");
  const announce = (changed, name) => {
    if (name) return `Labelled ${some(items.length)} as “${name}”.`;
    return changed
      ? `Removed the label${changed > 1 ? "s" : ""} of ${some(changed)}.`
      : "There was no label to remove.";
  };
  const labelling = { concept };
  for (const item of items) pending.set(keyOf(item), labelling);
  const forget = () => pending.forEach((one, key) => one === labelling && pending.delete(key));
  return enqueue(() => perform(requests, announce), forget);
}

/** Give all of a concept's labels another name, or with null remove them. */
export function rename(concept, to) {
  const announce = (changed, name) =>
    name
      ? `Renamed “${concept}” to “${name}” in ${count(changed, "label")}.`
      : `Removed “${concept}” and its ${count(changed, "label")}.`;
  return enqueue(() => perform([["api/concepts/rename", { concept, to }]], announce));
}

/** Move the last step from one stack to the other. Given a step, act only if that is the last. */
function reverse(from, to, only, announce) {
  return enqueue(async () => {
    if (only && only !== from.at(-1)) return;
    const step = from.pop();
    if (!step) return toast(`There is nothing to ${from === done ? "undo" : "redo"}.`);
    const undos = [];
    for (const one of step.undos) undos.unshift((await post("api/labels/undo", one)).undo);
    to.push(Object.assign(step, { undos }));
    announce(step);
  });
}

const undo = (only) =>
  reverse(done, undone, only, (step) => toast(`Undone: ${step.text}`, reversal("Redo", redo, step)));
const redo = (only) =>
  reverse(undone, done, only, (step) => toast(`Redone: ${step.text}`, reversal("Undo", undo, step)));

function reversal(text, act, step) {
  const onclick = (event) => event.detail < 2 && act(step); // a double click counts once
  return h("button", { key: text, onclick, disabled: !step, title: step?.text }, text);
}

export const undoButtons = () => [reversal("Undo", undo, done.at(-1)), reversal("Redo", redo, undone.at(-1))];

addEventListener("keydown", (event) => {
  const key = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
  // While a field holds text, these keys are that text's.
  if (
    (key !== "z" && key !== "y") ||
    (isTyping(event) && event.target.matches("input") && event.target.value)
  )
    return;
  event.preventDefault();
  if (!event.repeat) (key === "y" || event.shiftKey ? redo : undo)();
});
addEventListener("beforeunload", (event) => waiting && event.preventDefault());
