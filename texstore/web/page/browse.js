// View: photos by date, by folder and by what they contain.

import { query } from "./api.js";
import { ARROWS } from "./arrows.js";
import { photoLink } from "./cards.js";
import { colourOf, concepts, swatch } from "./concepts.js";
import { choice, h, heading, notice } from "./dom.js";
import { filterPanel, readFilters } from "./filters.js";
import { folderTree } from "./folders.js";
import { failure, resource } from "./live.js";
import { pager, paging } from "./pager.js";
import { picture } from "./pictures.js";
import { amended, go, link } from "./route.js";
import { model } from "./training.js";
import { count, day, fileName, month, number, percent, prose, shown } from "./words.js";

const SHARES = [
  ["0", "any amount"],
  ...[5, 10, 20, 30, 50, 75].map((least) => [String(least), `at least ${least}%`]),
];
const ORDERS = [
  ["share", "Most of it first"],
  ["taken", "Newest taken"],
  ["added", "Newest added"],
];

// Every term ends in its share, so a concept's own name may hold a colon.
const term = (name, least = "0") => `${name}:${least}%`;
const parseTerm = (text) => text.match(/^(.*):([\d.]+)%$/s)?.slice(1) ?? [text, "0"];
export const browseLink = (name) => link("/", { contains: term(name) });

const containing = (wanted) => amended({ contains: [...wanted].map((pair) => term(...pair)) });

/** The order is the whole store's, so that no concept moves when a filter changes the `counts`. */
function conceptList(wanted, counts) {
  const row = ({ name }) => {
    const photos = counts?.find((one) => one.name === name)?.photos;
    const isAddable = wanted.size > 0 && !wanted.has(name);
    const also = { href: containing([...wanted, [name]]), "aria-label": `And ${name}`, title: `And ${name}` };
    return h(
      "li",
      { key: name, class: photos === 0 && "none" },
      h(
        "a",
        { id: `concept-${name}`, href: containing([[name]]), "aria-current": wanted.has(name) && "true" },
        swatch(name),
        h("bdi", null, shown(name)),
        h("small", null, photos != null && number(photos)),
      ),
      h("a", { class: "also", ...(isAddable && also) }, isAddable && "+"),
    );
  };
  const present = concepts().filter(({ name, photos }) => photos || wanted.has(name));
  const all = h(
    "a",
    { id: "all-photos", href: containing([]), "aria-current": !wanted.size && "true" },
    "All photos",
  );
  return h("ul", { class: "strip", ...ARROWS }, h("li", null, all), present.map(row));
}

function unclassified() {
  const photos = model()?.unclassified;
  const text = photos && `Not classified yet: ${count(photos, "photo")}. \`texstore classify\` does that.`;
  return photos > 0 && h("p", { class: "hint" }, prose(text));
}

function amount(wanted, [name, least]) {
  const choose = (value) => go(containing(new Map(wanted).set(name, value)));
  const without = containing([...wanted].filter(([other]) => other !== name));
  return h(
    "span",
    { key: name, class: "amount" },
    swatch(name),
    h("bdi", null, shown(name)),
    choice({ "aria-label": `How much ${name}` }, SHARES, least, choose),
    h("a", { class: "close", href: without, "aria-label": `Do not ask for ${name}` }, "×"),
  );
}

function folderChip(under) {
  const close = h(
    "a",
    { class: "close", href: amended({ under: null }), "aria-label": "In any folder" },
    "×",
  );
  return h("span", { class: "amount" }, h("bdi", null, `In ${shown(under)}`), close);
}

/** It shows the month that the page starts in. */
function dateJump(months, order, offset) {
  if (!months?.some((one) => one.month)) return null;
  const options = months.map((one) => [
    String(one.offset),
    `${one.month ? month(one.month) : "No date"} (${number(one.photos)})`,
  ]);
  const current = order === "taken" ? String(months.findLast((one) => one.offset <= offset).offset) : "";
  const jump = (to) => go(amended({ order: "taken", offset: Number(to) || null }));
  return choice(
    { "aria-label": "Jump to a month" },
    current ? options : [["", "Jump to…"], ...options],
    current,
    jump,
  );
}

export function tile(photo, caption, values) {
  const shares = Object.entries(photo.shares ?? {});
  const contents = shares.map(([name, share]) => `${name} ${percent(share)}`).join(", ");
  const place = `${photo.root}/${photo.path}`;
  return h(
    "li",
    { key: place, "--aspect": Math.min(2.5, Math.max(0.6, photo.width / photo.height)) },
    h(
      "a",
      { id: `photo-${photo.image}`, href: photoLink(photo, values), title: `${shown(place)}\n${contents}` },
      picture(`api/images/${photo.image}/thumbnail?size=480`, shown(photo.path)),
      h("span", { class: "caption", "aria-hidden": "true" }, caption),
    ),
    shares.length > 0 &&
      h(
        "span",
        { class: "shares" },
        shares.map(([name, share]) => h("i", { "--colour": colourOf(name), "--share": share })),
      ),
  );
}

function wall({ photos }, wanted, isNarrowed) {
  if (!photos.length && isNarrowed) return notice("No photo matches", "Ask for less, or clear a filter.");
  if (!photos.length)
    return notice("No photos yet", prose("They appear as `texstore ingest` takes them in."));
  const caption = ({ path, taken }) => [fileName(path), taken && h("small", null, day(taken))];
  const tiles = photos.map((photo) => tile(photo, caption(photo), { start: [...wanted.keys()][0] }));
  return h("ul", { class: "wall", "aria-label": "Photos", ...ARROWS }, tiles);
}

export function browse() {
  const [photos, counts, months] = [resource(), resource(), resource()];
  const filters = filterPanel(["min_confidence", "under", "taken_from", "taken_to"]);
  const tree = folderTree();
  let showsFolders = false; // on a narrow screen

  return (params) => {
    const wanted = new Map(params.getAll("contains").map(parseTerm));
    const orders = ORDERS.slice(wanted.size ? 0 : 1);
    const [order] = orders.find(([one]) => one === params.get("order")) ?? orders[0];
    const narrowed = readFilters(params);
    const asked = { contains: params.getAll("contains"), ...narrowed };
    const found = photos(`api/photos${query({ ...asked, order, ...paging(params) })}`);
    const title = shown([...wanted.keys()].join(" and ")) || "All photos";
    const [filterButton, panel] = filters(params);
    const counted = query(narrowed) ? counts(`api/concepts${query(narrowed)}`).data : concepts();
    const onclick = () => (showsFolders = !showsFolders);
    const side = h(
      "nav",
      { class: "concepts", "aria-label": "Concepts and folders" },
      h("h2", { class: "eyebrow" }, "Concepts"),
      conceptList(wanted, counted),
      unclassified(),
      h(
        "div",
        { class: `folders ${showsFolders ? "open" : ""}` },
        h("h2", { class: "eyebrow" }, "Folders"),
        tree(narrowed.under),
      ),
    );
    const results = h(
      "section",
      { class: "results" },
      heading(
        "h1",
        title,
        found.data && count(found.data.total, "photo"),
        choice({ "aria-label": "Order" }, orders, order, (order) => go(amended({ order }))),
        dateJump(months(`api/months${query(asked)}`).data, order, paging(params).offset),
        h("button", { class: "narrow", "aria-expanded": String(showsFolders), onclick }, "Folders"),
        filterButton,
        h("a", { class: "button", href: link("/copies", { under: narrowed.under }) }, "Copies"),
      ),
      (wanted.size > 0 || narrowed.under) &&
        h(
          "div",
          { class: "row amounts" },
          [...wanted].map((pair) => amount(wanted, pair)),
          narrowed.under && folderChip(narrowed.under),
        ),
      panel,
      h(
        "div",
        { "aria-busy": String(found.busy) },
        failure(found),
        found.data && wall(found.data, wanted, params.size),
      ),
      pager(params, found.data?.total),
    );
    return { title, content: h("div", { class: "browse" }, side, results) };
  };
}
