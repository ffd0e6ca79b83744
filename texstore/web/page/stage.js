// A photo with its regions drawn on it. A click picks a region; a drag or the arrow keys draw a box.

import { colourOf, nameOf } from "./concepts.js";
import { h, put, svg } from "./dom.js";
import { amended, go } from "./route.js";
import { shown } from "./words.js";

const DRAG = 6; // screen pixels that tell a drag from a click
const TAGGED = 0.015; // the least share of a photo that has room for a name
const MOST_TAGS = 12;
const isKnown = (name) => name && name !== "unknown";
const clamp = (value, low, high) => Math.round(Math.min(high, Math.max(low, value)));
const onBox = (box) => go(amended({ box: box.join(","), region: null, start: null }));

export const readBox = (params) => params.get("box")?.split(",").map(Number);

export function boxButton({ beginBox }) {
  const title = "Arrow keys move it, Shift and arrow keys resize it, Enter searches";
  return h("button", { class: "quiet", title, onclick: beginBox }, "Box by keys");
}

export function stage({ image, width, height, outlines = [], onRegion }) {
  const paths = new Map(
    outlines.map(({ region, rings }) => [
      region,
      svg("path", { d: rings.map((ring) => `M${ring.join(" ")}Z`).join(""), "data-region": region }),
    ]),
  );
  const [chosen, pointed] = ["chosen", "pointed"].map((name) => svg("path", { class: name }));
  const frame = h("div", {
    class: "frame",
    tabindex: 0,
    hidden: true,
    role: "application",
    "aria-label": "Box. Arrow keys move it, Shift and arrow keys resize it, Enter searches.",
  });
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("g", null, [...paths.values()]),
    pointed,
    chosen,
  );
  const tags = h("div", { class: "tags", "aria-hidden": "true" });
  const element = h("div", { class: "stage", "--aspect": width / height }, image, drawing, tags, frame);
  const tag = (name, region) => {
    const [x, y] = outlines.find((outline) => outline.region === region)?.middle ?? [0, 0];
    return h("bdi", { "--x": x / width, "--y": y / height }, shown(name));
  };
  const trace = (path, region) => path.setAttribute("d", paths.get(region)?.getAttribute("d") ?? "");
  let [box, settled, press] = [null, null, null];

  function showBox(next) {
    box = next;
    frame.hidden = !box;
    ["left", "top", "width", "height"].forEach((side, at) => {
      if (box) frame.style[side] = `${(100 * box[at]) / (at % 2 ? height : width)}%`;
    });
  }
  function place({ clientX, clientY }) {
    const bounds = element.getBoundingClientRect();
    return [
      clamp(((clientX - bounds.left) / bounds.width) * width, 0, width),
      clamp(((clientY - bounds.top) / bounds.height) * height, 0, height),
    ];
  }

  element.onpointerdown = (event) => {
    if (event.button) return;
    press = { event, corner: place(event), region: event.target.dataset.region, dragged: false };
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = (event) => {
    trace(pointed, press ? null : Number(event.target.dataset.region));
    if (!press) return;
    press.dragged ||=
      Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > DRAG;
    const [[x, y], [farX, farY]] = [press.corner, place(event)];
    if (press.dragged)
      showBox([Math.min(x, farX), Math.min(y, farY), Math.abs(farX - x), Math.abs(farY - y)]);
  };
  element.onpointerup = element.onpointercancel = (event) => {
    const ended = event.type === "pointerup" ? press : null;
    press = null;
    if (ended?.dragged && box[2] && box[3]) return onBox(box);
    showBox(settled);
    if (ended?.region && !ended.dragged) onRegion(Number(ended.region));
  };
  element.onpointerleave = () => trace(pointed, null);
  frame.onkeydown = (event) => {
    if (event.key === "Enter") return onBox(box);
    if (event.key === "Escape") return showBox(settled);
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way || event.altKey) return;
    event.preventDefault();
    const step = Math.ceil(Math.max(width, height) / 40);
    const [[x, y, wide, high], [across, down]] = [box, way.map((sign) => sign * step)];
    if (event.shiftKey)
      showBox([x, y, clamp(wide + across, step, width - x), clamp(high + down, step, height - y)]);
    else showBox([clamp(x + across, 0, width - wide), clamp(y + down, 0, height - high), wide, high]);
  };

  return {
    element: h("div", { class: "mount" }, element),
    point: (region) => trace(pointed, region),
    /** Colour the regions, and name the largest of each concept. They come largest first. */
    paint(regions) {
      for (const one of regions) paths.get(one.region)?.style.setProperty("--colour", colourOf(nameOf(one)));
      const named = [...Map.groupBy(regions, nameOf)].filter(
        ([name, [{ area }]]) => isKnown(name) && area >= TAGGED,
      );
      put(
        tags,
        named.slice(0, MOST_TAGS).map(([name, [{ region }]]) => tag(name, region)),
      );
    },
    choose(example) {
      trace(chosen, example.region);
      showBox((settled = example.box ?? null));
    },
    beginBox() {
      showBox(
        box ?? [width, height, width, height].map((side, at) => (at < 2 ? Math.floor : Math.ceil)(side / 3)),
      );
      frame.focus();
    },
  };
}
