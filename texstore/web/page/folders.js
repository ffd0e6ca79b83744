// The tree of folders. A branch is fetched when it is opened.

import { query } from "./api.js";
import { ARROWS } from "./arrows.js";
import { h } from "./dom.js";
import { resource } from "./live.js";
import { amended } from "./route.js";
import { number, shown } from "./words.js";

const STEP = 100;

export function folderTree() {
  const branches = new Map();
  const toggled = new Map();

  function rows(parent, depth, chosen) {
    if (!branches.has(parent)) branches.set(parent, { pages: [resource()] });
    const { pages } = branches.get(parent);
    const answers = pages.map(
      (page, at) => page(`api/folders${query({ parent, offset: at * STEP, limit: STEP })}`).data,
    );
    const folders = answers.flatMap((answer) => answer?.folders ?? []);
    const left = (answers.at(-1)?.total ?? 0) - folders.length;
    const more = h(
      "button",
      { class: "quiet", onclick: () => pages.push(resource()) },
      `${number(left)} more`,
    );
    return [
      folders.map((folder) => row(folder, depth, chosen, !depth && folders.length === 1)),
      left > 0 && h("li", { key: `${parent}/`, "--depth": depth }, more),
    ];
  }

  function row({ name, path, photos, has_folders }, depth, chosen, isOnlyRoot) {
    const isOpen = has_folders && (toggled.get(path) ?? (isOnlyRoot || `${chosen}/`.startsWith(`${path}/`)));
    const twisty = h("button", {
      class: "twisty",
      "aria-label": `Folders in ${shown(name)}`,
      "aria-expanded": String(isOpen),
      onclick: () => toggled.set(path, !isOpen),
    });
    const isChosen = path === chosen;
    const entry = h(
      "a",
      {
        href: amended({ under: isChosen ? null : path }),
        "aria-current": isChosen && "true",
        title: shown(path),
      },
      h("bdi", null, shown(name)),
      h("small", null, number(photos)),
    );
    return [
      h("li", { key: path, "--depth": depth }, entry, has_folders && twisty),
      isOpen && rows(path, depth + 1, chosen),
    ];
  }

  return (chosen) => h("ul", { class: "tree", "aria-label": "Folders", ...ARROWS }, rows("", 0, chosen));
}
