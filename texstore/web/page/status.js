// View: what the store holds, and the photos that it could not take.

import { ask, forgetToken, hasToken, query } from "./api.js";
import { h } from "./dom.js";
import { pager, paging } from "./pager.js";
import { redraw } from "./route.js";
import { bytes, count, number, percent, prose, shown } from "./words.js";

const listed = (values, write) => Object.entries(values).map(([name, value]) => shown(write(name, value)));

function failureTable(failures) {
  const row = ({ root, path, state, reason }) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, h("small", null, `${shown(root)}/`), shown(path)),
      h("td", null, h("span", { class: `state ${state}` }, state)),
      h("td", null, prose(shown(reason))),
    );
  const titles = ["Photo", "State", "Reason"].map((title) =>
    h("th", { scope: "col", class: "eyebrow" }, title),
  );
  return h(
    "div",
    { class: "panel" },
    h("table", null, h("thead", null, h("tr", null, titles)), h("tbody", null, failures.map(row))),
  );
}

export async function status({ params, signal }) {
  const [store, { total, failures }] = await Promise.all([
    ask("api/status", { signal }),
    ask(`api/failures${query(paging(params))}`, { signal }),
  ]);
  const figures = [
    ["Photos", number(store.files), `${count(store.images, "distinct image")}`],
    ["Regions", number(store.regions), `${percent(store.classified / (store.regions || 1))} classified`],
    ["Labels", number(store.labels), `${number(store.unplaced_labels)} unplaced`],
    ["Failed", number(store.failed), `${number(store.waiting)} waiting, ${number(store.missing)} missing`],
    ["Size", bytes(store.size), `version ${number(store.version)}`],
  ];
  const details = {
    Folders: listed(store.roots, (name, place) => `${name}: ${place}`),
    Model: [
      `${store.model ?? "none of its own"}; under ${percent(store.min_confidence)} confidence a region is unknown`,
    ],
    Recipe: [listed(store.recipe, (name, value) => `${name} ${value}`).join(", ")],
    Features: [
      listed(store.sets, (name, images) =>
        images === store.images ? name : `${name} (${count(images, "image")})`,
      ).join(", "),
    ],
    Pins: listed(store.pins, (name, version) => `${name}: version ${version}`),
  };
  const lock = () => {
    forgetToken();
    redraw();
  };
  const element = h(
    "div",
    { class: "sheet" },
    h(
      "header",
      { class: "heading" },
      h("h1", null, "Status"),
      h(
        "div",
        { class: "row" },
        h("a", { class: "button", href: "docs" }, "HTTP API"),
        hasToken() && h("button", { onclick: lock }, "Forget the token"),
      ),
    ),
    h(
      "dl",
      { class: "figures" },
      figures.map(([title, value, note]) =>
        h("div", { class: "panel" }, h("dt", null, title), h("dd", null, value, h("small", null, note))),
      ),
    ),
    h(
      "dl",
      { class: "panel details" },
      Object.entries(details).map(
        ([title, lines]) => lines.length > 0 && [h("dt", null, title), h("dd", null, lines.join("\n"))],
      ),
    ),
    h(
      "header",
      { class: "heading" },
      h("h2", null, "Failed and waiting files"),
      h("p", null, total ? count(total, "file") : "None"),
    ),
    total > 0 && failureTable(failures),
    pager(params, total),
  );
  return { title: "Status", element };
}
