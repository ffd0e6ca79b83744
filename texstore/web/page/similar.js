// The regions that are like an example, with the controls of the search.

import { regionCards } from "./cards.js";
import { concepts } from "./concepts.js";
import { h, keepingFocus, notice, put } from "./dom.js";
import { choice, filterControls, readFilters } from "./filters.js";
import { amended, go, link } from "./route.js";
import { prose } from "./words.js";

const SIZES = [12, 24, 48, 96, 240].map((size) => [String(size), `${size} nearest`]);

function comparison(by) {
  const option = (value, text, title, disabled) => {
    const onchange = () => go(amended({ by: value }));
    const input = h("input", {
      type: "radio",
      name: "by",
      id: `by-${value}`,
      checked: by === value,
      disabled,
      onchange,
    });
    return h("label", { title }, input, text);
  };
  const modelless = !concepts().some((concept) => concept.predicted);
  return h(
    "div",
    { class: "segments", role: "radiogroup", "aria-label": "Compare by" },
    option("texture", "Texture", "Surfaces that look alike"),
    option(
      "concept",
      "Concept",
      modelless ? "Classify the store first" : "What the model takes for alike",
      modelless,
    ),
  );
}

/** `find(example, options, signal)` does the search. */
export function similarPanel(find, viewSignal) {
  const element = h("section", { class: "similar", "aria-label": "Similar regions" });
  let search = new AbortController();
  viewSignal.addEventListener("abort", () => search.abort());

  async function show(example, params) {
    search.abort();
    const { signal } = (search = new AbortController());
    const options = { by: params.get("by") ?? "texture", k: params.get("k") ?? "24", ...readFilters(params) };
    element.ariaBusy = true;
    const hits = await find(example, options, signal).catch((error) => error);
    if (signal.aborted) return;
    const linkTo = ({ image, region }) => link(`/photo/${image}`, { region, ...options });
    const [results, selectAll] =
      hits instanceof Error
        ? [notice("That search did not work", prose(hits.message))]
        : hits.length
          ? regionCards(hits, linkTo, signal)
          : [notice("No region matches", "Clear a filter to see more.")];
    const [filterButton, filterPanel] = filterControls(params);
    const onchange = (event) => go(amended({ k: event.target.value }));
    const size = choice({ id: "size", "aria-label": "How many results", onchange }, SIZES, options.k);
    const heading = h("header", { class: "heading" }, h("h2", null, "Similar by"), comparison(options.by));
    heading.append(put(h("div", { class: "row" }), size, filterButton, selectAll));
    keepingFocus(() => put(element, heading, filterPanel, results), document.getElementById("show-filters"));
    element.ariaBusy = false;
  }
  return { element, show };
}
