// Fetch pictures as they near the screen. A plain `src` could not carry the token, nor say why it failed.

import { call } from "./api.js";
import { h } from "./dom.js";
import { prose } from "./words.js";

const loads = new WeakMap();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      loads.get(target)();
    }
  },
  { rootMargin: "400px" },
);

export async function showBlob(image, blob) {
  image.src = URL.createObjectURL(blob);
  await new Promise((done) => (image.onload = image.onerror = done));
  URL.revokeObjectURL(image.src);
  image.classList.add("loaded");
}

export function picture(path, alt, signal) {
  const image = h("img", { class: "picture", alt, draggable: "false" });
  loads.set(image, async () => {
    try {
      await showBlob(image, await (await call(path, { signal, priority: "low" })).blob());
    } catch (error) {
      if (signal.aborted) return;
      image.replaceWith(
        h("span", { class: "lost", title: error.message }, h("span", null, prose(error.message))),
      );
    }
  });
  watcher.observe(image);
  signal.addEventListener("abort", () => watcher.unobserve(image));
  return image;
}
