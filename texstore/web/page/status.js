// View: the store, its sources and schedules, and the photos that it could not take or has lost.

import { forgetToken, hasToken, query } from "./api.js";
import { h, heading } from "./dom.js";
import { failure, live, poll, resource } from "./live.js";
import { pager, paging } from "./pager.js";
import { here } from "./route.js";
import { modelName, progressBar } from "./training.js";
import { bytes, count, moment, number, percent, prose, shown } from "./words.js";

const watched = resource();

const listed = (values, write) => Object.entries(values).map(([name, value]) => shown(write(name, value)));
const badge = (state) => h("span", { class: `state ${state}` }, state);

/** These change with no commit, so they are asked for every few polls, and less often from other views. */
function activity() {
  const polls = here().path === "/status" || !live.store ? 2 : 30;
  return watched("api/activity", { held: true, beat: `${polls} ${Math.floor(live.polls / polls)}` }).data;
}

export const problems = () => activity()?.problems ?? [];

function table(label, titles, rows) {
  const head = titles.map((title) => h("th", { scope: "col", class: "eyebrow" }, title));
  const row = ([first, ...cells]) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, first),
      cells.map((cell, at) => h("td", { "data-title": titles[at + 1] }, cell)),
    );
  return h(
    "div",
    { class: "panel" },
    h(
      "table",
      { "aria-label": label },
      h("thead", null, h("tr", null, head)),
      h("tbody", null, rows.map(row)),
    ),
  );
}

function sourceTable(sources) {
  const row = ({ name, location, state, reason, photos, missing }) => [
    [shown(name), h("small", { class: "under" }, shown(location))],
    [badge(state), reason && h("small", { class: "under" }, prose(shown(reason)))],
    [number(photos), missing > 0 && `, and ${number(missing)} missing`],
  ];
  return (
    sources.length > 0 && [
      heading("h2", "Sources"),
      table("Sources", ["Source", "State", "Photos"], sources.map(row)),
    ]
  );
}

function runTable({ schedules, retraining }) {
  const ended = ({ outcome, ended, message }) => [
    badge(outcome),
    " ",
    moment(ended),
    message && h("small", { class: "under" }, prose(shown(message))),
  ];
  const running = ({ step, share }) => [
    badge("running"),
    " ",
    shown(step),
    progressBar("Progress", share, share == null ? null : 1),
  ];
  const rows = schedules.map(({ name, last, current, next }) => [
    name,
    last ? ended(last) : "None yet",
    current ? running(current) : "Idle",
    next ? moment(next) : "Not scheduled",
  ]);
  const { state, step, done, total, report } = retraining;
  if (state !== "idle") {
    const isOver = state !== "running";
    const last =
      isOver &&
      ended({ outcome: state === "done" ? "completed" : state, ended: retraining.ended, message: report[0] });
    rows.push([
      "retraining from Teach",
      last,
      isOver ? "Idle" : running({ step, share: total ? done / total : null }),
      "When asked",
    ]);
  }
  const none =
    !schedules.length && prose("No schedule runs here. `texstore serve ARCHIVE.TOML` starts them.");
  return [
    heading("h2", "Runs", none),
    rows.length > 0 && table("Runs", ["Flow", "Last run", "Now", "Next run"], rows),
  ];
}

function figures(store) {
  const { unclassified } = store.model_in_use;
  const classified = unclassified ? `${count(unclassified, "photo")} not classified yet` : "all classified";
  const all = [
    ["Photos", store.files, `${count(store.images, "distinct image")}`],
    ["Regions", store.regions, store.regions > 0 && classified],
    ["Labels", store.labels, `${number(store.unplaced_labels)} unplaced`],
    ["Failed", store.failed, `${number(store.waiting)} waiting, ${number(store.missing)} missing`],
    ["Size", bytes(store.size), `version ${number(store.version)}`],
  ];
  const figure = ([title, value, note]) =>
    h("div", { class: "panel" }, h("dt", null, title), h("dd", null, number(value), h("small", null, note)));
  return h("dl", { class: "figures" }, all.map(figure));
}

function details(store) {
  const model = store.model_in_use;
  const sets = listed(store.sets, (name, images) =>
    images === store.images ? name : `${name} (${count(images, "image")})`,
  );
  const all = {
    Model: [
      `${modelName(model)}.${model.up_to_date ? "" : " It lacks your newest labels."}`,
      model.id && `It knows ${shown(model.concepts.join(", "))}.`,
      model.id && `Under ${percent(store.min_confidence)} confidence a region is unknown.`,
    ].filter(Boolean),
    "Last change": [`${shown(store.last_change)}, ${moment(store.changed_at)}`],
    Recipe: [listed(store.recipe, (name, value) => `${name} ${value}`).join(", ")],
    Features: [sets.join(", ")],
    Pins: listed(store.pins, (name, version) => `${name}: version ${version}`),
  };
  const detail = ([title, lines]) =>
    lines.length > 0 && [h("dt", null, title), h("dd", null, lines.join("\n"))];
  return h("dl", { class: "panel details" }, Object.entries(all).map(detail));
}

function fileList(title, listing, params, parameter) {
  const { total, failures } = listing.data ?? {};
  const row = ({ root, path, state, reason }) => [
    [h("small", null, `${shown(root)}/`), shown(path)],
    badge(state),
    prose(shown(reason)),
  ];
  return [
    heading("h2", title, total != null && (total ? count(total, "file") : "None")),
    total > 0 && table(title, ["Photo", "State", "Reason"], failures.map(row)),
    pager(params, total, parameter),
  ];
}

export function status() {
  const [summary, failed, missing] = [resource(), resource(), resource()];

  return (params) => {
    const found = live.store ? summary("api/status") : {};
    const [store, doing] = [found.data, activity()];
    const lock = () => {
      forgetToken();
      poll();
    };
    const content = h(
      "div",
      { class: "sheet" },
      heading(
        "h1",
        "Status",
        !live.store && "There is no store yet",
        h("a", { class: "button", href: "docs" }, "HTTP API"),
        hasToken() && h("button", { onclick: lock }, "Forget the token"),
      ),
      problems().length > 0 &&
        h(
          "ul",
          { class: "panel problems", role: "alert" },
          problems().map((problem) => h("li", null, prose(shown(problem)))),
        ),
      failure(found),
      store && [figures(store), details(store)],
      doing && [sourceTable(doing.sources), runTable({ ...doing, retraining: live.retraining })],
      store && [
        fileList(
          "Failed and waiting files",
          failed(`api/failures${query(paging(params))}`),
          params,
          "offset",
        ),
        fileList(
          "Missing photos",
          missing(`api/missing${query(paging(params, "missing"))}`),
          params,
          "missing",
        ),
      ],
    );
    return { title: "Status", content };
  };
}
