// View: photos by what they contain.

import { ask, query } from "./api.js";
import { withArrows } from "./arrows.js";
import { colourOf, concepts, swatch } from "./concepts.js";
import { h, notice } from "./dom.js";
import { choice, filterControls, readFilters } from "./filters.js";
import { pager, paging } from "./pager.js";
import { picture } from "./pictures.js";
import { amended, go, link } from "./route.js";
import { count, fileName, number, percent, prose, shown } from "./words.js";

const SHARES = [
  ["0", "any amount"],
  ...[5, 10, 20, 30, 50, 75].map((least) => [String(least), `at least ${least}%`]),
];

// Every term ends in its share, so a concept's own name may hold a colon.
const term = (name, least = "0") => `${name}:${least}%`;
const parseTerm = (text) => text.match(/^(.*):([\d.]+)%$/s)?.slice(1) ?? [text, "0"];
export const browseLink = (name) => link("/", { contains: term(name) });

const containing = (wanted) => amended({ contains: [...wanted].map((pair) => term(...pair)) });

function sidebar(wanted) {
  const row = ({ name, photos }, at) =>
    h(
      "li",
      null,
      h(
        "a",
        { id: `concept-${at}`, href: containing([[name]]), "aria-current": wanted.has(name) && "true" },
        swatch(name),
        h("bdi", null, shown(name)),
        h("small", null, number(photos)),
      ),
      wanted.size > 0 &&
        !wanted.has(name) &&
        h(
          "a",
          {
            class: "also",
            href: containing([...wanted, [name]]),
            "aria-label": `And ${name}`,
            title: `And ${name}`,
          },
          "+",
        ),
    );
  const all = h(
    "a",
    { id: "concept-all", href: containing([]), "aria-current": !wanted.size && "true" },
    "All photos",
  );
  return h(
    "nav",
    { class: "concepts", "aria-label": "Concepts" },
    h("h2", { class: "eyebrow" }, "Concepts"),
    withArrows(h("ul", null, h("li", null, all), concepts().map(row))),
    !concepts().some((concept) => concept.predicted) &&
      h(
        "p",
        { class: "hint" },
        prose("No region is classified yet. Run `texstore classify`, or label some and retrain."),
      ),
  );
}

function amount(wanted, [name, least], at) {
  const onchange = (event) => go(containing(new Map(wanted).set(name, event.target.value)));
  const without = containing([...wanted].filter(([other]) => other !== name));
  return h(
    "span",
    { class: "amount" },
    swatch(name),
    h("bdi", null, shown(name)),
    choice({ id: `amount-${at}`, "aria-label": `How much ${name}`, onchange }, SHARES, least),
    h("a", { class: "close", href: without, "aria-label": `Do not ask for ${name}` }, "×"),
  );
}

function tile(photo, wanted, signal) {
  const shares = Object.entries(photo.shares);
  const contents = shares.map(([name, share]) => `${name} ${percent(share)}`).join(", ");
  const href = link(`/photo/${photo.image}`, { start: [...wanted.keys()][0] });
  return h(
    "li",
    { "--aspect": Math.min(2.5, Math.max(0.6, photo.width / photo.height)) },
    h(
      "a",
      { id: `photo-${photo.image}`, href, title: `${shown(photo.path)}\n${contents}` },
      picture(`api/images/${photo.image}/thumbnail?size=480`, shown(photo.path), signal),
      h("span", { class: "caption", "aria-hidden": "true" }, fileName(photo.path)),
    ),
    h(
      "span",
      { class: "shares" },
      shares.map(([name, share]) => h("i", { "--colour": colourOf(name), "--share": share })),
    ),
  );
}

export async function browse({ params, signal }) {
  const wanted = new Map(params.getAll("contains").map(parseTerm));
  const filters = readFilters(params);
  const asked = query({ contains: params.getAll("contains"), ...filters, ...paging(params) });
  const found = await ask(`api/photos${asked}`, { signal }).catch((error) => ({
    error,
    total: 0,
    photos: [],
  }));
  const title = shown([...wanted.keys()].join(" and ")) || "All photos";
  const [filterButton, filterPanel] = filterControls(params, [
    "min_confidence",
    "under",
    "taken_from",
    "taken_to",
  ]);
  const nothing = () => {
    if (found.error) return notice("That did not work", prose(found.error.message));
    if (params.size) return notice("No photo matches", "Ask for less, or clear a filter.");
    return notice("No photos yet", prose("They appear as `texstore ingest` takes them in."));
  };
  const element = h(
    "div",
    { class: "browse" },
    sidebar(wanted),
    h(
      "section",
      null,
      h(
        "header",
        { class: "heading" },
        h("h1", null, title),
        h("p", null, count(found.total, "photo")),
        filterButton,
      ),
      wanted.size > 0 &&
        h(
          "div",
          { class: "row amounts" },
          [...wanted].map((pair, at) => amount(wanted, pair, at)),
        ),
      filterPanel,
      found.photos.length
        ? withArrows(
            h(
              "ul",
              { class: "wall", "aria-label": "Photos" },
              found.photos.map((photo) => tile(photo, wanted, signal)),
            ),
          )
        : nothing(),
      pager(params, found.total),
    ),
  );
  return { title, element, awaited: !found.error && !params.size && !found.total };
}
