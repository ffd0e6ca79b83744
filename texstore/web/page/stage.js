// A photo with its concepts drawn on it. A click picks a region; a drag or the arrow keys draw a box.

import { colourOf } from "./concepts.js";
import { h } from "./dom.js";
import { amended, go } from "./route.js";
import { shown } from "./words.js";

const DRAG = 6; // screen pixels that tell a drag from a click
const TAGGED = 0.015; // the least share of a photo that has room for a name
const MOST_TAGS = 12;
const WAYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const paths = new WeakMap();
let isTinted = true;

const isKnown = ({ concept }) => concept && concept !== "unknown";
const clamp = (value, low, high) => Math.round(Math.min(high, Math.max(low, value)));
const enlarge = (large) => go(amended({ large }), { stay: true });

export const chooseBox = (box) => go(amended({ box: box.join(","), region: null, start: null }));
export const readBox = (params) => params.get("box")?.split(",").map(Number);

function pathOf(outline) {
  if (outline && !paths.has(outline))
    paths.set(outline, outline.rings.map((ring) => `M${ring.join(" ")}Z`).join(""));
  return paths.get(outline);
}

export function stage() {
  let scene; // what was last drawn
  let [draft, press, pointed, tip] = [null, null, null, null];

  const spot = ([x, y]) => ({ "--x": x / scene.width, "--y": y / scene.height });
  const extent = ([x, y, wide, high]) => ({
    ...spot([x, y]),
    "--wide": wide / scene.width,
    "--high": high / scene.height,
  });

  function place({ clientX, clientY, currentTarget }) {
    const bounds = currentTarget.getBoundingClientRect();
    return [
      clamp(((clientX - bounds.left) / bounds.width) * scene.width, 0, scene.width),
      clamp(((clientY - bounds.top) / bounds.height) * scene.height, 0, scene.height),
    ];
  }
  function point(event) {
    const found = document.elementsFromPoint(event.clientX, event.clientY);
    const read = (name) => found.find((element) => name in element.dataset)?.dataset[name];
    const concept = read("concept");
    pointed = Number(read("region"));
    tip = concept == null ? null : { text: shown(concept || "unclassified"), at: place(event) };
  }
  const pointing = {
    onpointerdown(event) {
      if (event.button || !event.isPrimary) return;
      point(event);
      press = { event, corner: place(event), region: pointed };
      draft = null;
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onpointermove(event) {
      if (!press) return point(event);
      if (!event.isPrimary) return;
      if (
        !draft &&
        Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) <= DRAG
      )
        return;
      const [[x, y], [farX, farY]] = [press.corner, place(event)];
      draft = [Math.min(x, farX), Math.min(y, farY), Math.abs(farX - x), Math.abs(farY - y)];
      pointed = tip = null;
    },
    onpointerup() {
      if (draft?.[2] && draft[3]) chooseBox(draft);
      else if (!draft && press?.region >= 0) scene.onRegion(press.region);
      press = draft = null;
    },
    onpointercancel: () => (press = draft = null),
    // A finger leaves as soon as it is lifted, and the name that it uncovered should stay.
    onpointerleave: (event) => event.pointerType === "touch" || (pointed = tip = null),
  };

  function steer(event) {
    const [box, way, { width, height }] = [draft ?? scene.box, WAYS[event.key], scene];
    if (event.key === "Enter") chooseBox(box);
    if (event.key === "Enter" || event.key === "Escape") draft = null;
    if (!way || event.altKey) return;
    event.preventDefault();
    const step = Math.ceil(Math.max(width, height) / 40);
    const [[x, y, wide, high], [across, down]] = [box, way.map((sign) => sign * step)];
    draft = event.shiftKey
      ? [x, y, clamp(wide + across, step, width - x), clamp(high + down, step, height - y)]
      : [clamp(x + across, 0, width - wide), clamp(y + down, 0, height - high), wide, high];
  }
  function beginBox() {
    const { width, height, box } = scene;
    draft =
      box ?? [width, height, width, height].map((side, at) => (at < 2 ? Math.floor : Math.ceil)(side / 3));
    requestAnimationFrame(() => document.querySelector(".frame")?.focus());
  }

  function drawing() {
    const { width, height, areas, outlines, chosen } = scene;
    const outlineOf = (wanted) => pathOf(outlines.find(({ region }) => region === wanted));
    const area = (one) =>
      h("path", {
        d: pathOf(one),
        class: isKnown(one) && "known",
        "data-concept": one.concept,
        "--colour": colourOf(one.concept),
      });
    return h(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      h("g", { class: "areas" }, areas.map(area)),
      h(
        "g",
        { class: "regions" },
        outlines.map((one) => h("path", { d: pathOf(one), "data-region": one.region })),
      ),
      h("path", { class: "pointed", d: outlineOf(pointed) }),
      h("path", { class: "chosen", d: outlineOf(chosen) }),
    );
  }
  function names() {
    const tagged = scene.areas.filter((one) => isKnown(one) && one.area >= TAGGED).slice(0, MOST_TAGS);
    const outlined = ({ box, label }) =>
      h(
        "div",
        { class: "boxed", ...extent(box), "--colour": colourOf(label) },
        h("span", null, shown(label)),
      );
    return h(
      "div",
      { class: "tags", "aria-hidden": "true" },
      scene.boxes?.map(outlined),
      tagged.map(({ concept, middle }) =>
        h("bdi", { ...spot(middle), "--colour": colourOf(concept) }, shown(concept)),
      ),
    );
  }
  function frame(box) {
    const label = "Box. Arrow keys move it, Shift and arrow keys resize it, Enter searches.";
    return h("div", {
      class: "frame",
      tabindex: 0,
      role: "application",
      "aria-label": label,
      onkeydown: steer,
      ...extent(box),
    });
  }

  return {
    point: (region) => (pointed = region),

    /**
     * The scene has the photo's `width` and `height`, its `picture(size)`, its `areas`, `outlines` and labelled
     * `boxes`, the `chosen` region or `box`, `onRegion`, a `hint`, and whether it is `large`.
     */
    draw(next) {
      scene = next;
      const box = draft ?? scene.box;
      const photo = h(
        "div",
        { class: `stage ${isTinted ? "tinted" : ""}`, "--aspect": scene.width / scene.height, ...pointing },
        scene.picture(scene.large ? 2048 : 1400),
        drawing(),
        names(),
        box && frame(box),
        tip && h("bdi", { class: "tip", ...spot(tip.at) }, tip.text),
      );
      const tint = h("input", { type: "checkbox", checked: isTinted, onclick: () => (isTinted = !isTinted) });
      const tools = h(
        "div",
        { class: "row tools" },
        h("p", { class: "hint" }, scene.hint),
        h("button", { class: "quiet wide", onclick: beginBox }, "Box by keys"),
        h("label", { class: "check" }, tint, "Show concepts"),
        h(
          "button",
          { id: "enlarge", class: "quiet", onclick: () => enlarge(scene.large ? null : 1) },
          scene.large ? "Close" : "View large",
        ),
      );
      return h(
        "div",
        { class: `viewer ${scene.large ? "large" : ""}` },
        h("div", { class: "mount" }, photo),
        tools,
      );
    },
  };
}

function closeOnEscape(event) {
  if (event.key !== "Escape" || !document.querySelector(".viewer.large")) return;
  event.preventDefault();
  enlarge(null);
}
addEventListener("keydown", closeOnEscape, { capture: true });
