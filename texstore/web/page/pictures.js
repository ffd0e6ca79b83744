// Fetch pictures as they near the screen. A plain `src` could not carry the token, nor say why it failed.

import { call, cutOff } from "./api.js";
import { h } from "./dom.js";

const watcher = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => isIntersecting && target.load()),
  { rootMargin: "400px" },
);

/** It shows its last picture until the next one is there. */
class LazyPicture extends HTMLElement {
  static observedAttributes = ["src"];
  #flight = null;

  attributeChangedCallback() {
    this.disconnectedCallback();
    watcher.observe(this);
  }
  connectedCallback() {
    if (this.shown !== this.getAttribute("src")) watcher.observe(this);
  }
  disconnectedCallback() {
    this.#flight?.abort();
    watcher.unobserve(this);
  }

  async load() {
    this.disconnectedCallback();
    const [path, { signal }] = [this.getAttribute("src"), (this.#flight = new AbortController())];
    try {
      const response = await call(path, { body: this.body, signal, priority: "low" });
      const image = Object.assign(new Image(), { className: "picture", draggable: false });
      image.src = URL.createObjectURL(await response.blob().catch(cutOff));
      await new Promise((done) => (image.onload = image.onerror = done));
      URL.revokeObjectURL(image.src);
      if (signal.aborted) return;
      image.alt = this.getAttribute("alt");
      this.replaceChildren(image);
      this.shown = path;
    } catch (error) {
      if (signal.aborted) return;
      if (error.passing)
        return addEventListener("polled", () => watcher.observe(this), { once: true, signal });
      const text = error.message.replaceAll("`", "");
      this.replaceChildren(
        Object.assign(document.createElement("span"), { className: "lost", textContent: text }),
      );
    }
  }
}
customElements.define("lazy-picture", LazyPicture);

/** `body` is an uploaded photo to have drawn. */
export const picture = (src, alt, body) =>
  h("lazy-picture", { src, alt, drawn: (element) => (element.body = body) });
