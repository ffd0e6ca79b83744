// View: search by a photo that is not in the store. It is chosen, dropped or pasted, and stays in this tab.

import { call, cutOff, query } from "./api.js";
import { h, heading, notice, redraw } from "./dom.js";
import { failure, resource } from "./live.js";
import { picture } from "./pictures.js";
import { go, link } from "./route.js";
import { similarPanel } from "./similar.js";
import { chooseBox, readBox, stage } from "./stage.js";
import { toast } from "./toast.js";
import { count, shown } from "./words.js";

const MOST_MIB = 256; // the server would cut a longer upload off, which a browser reports as no answer
const files = new Map();
let isDragging = false;

async function searchBy(file, entry) {
  if (!file) return;
  const name = `“${shown(file.name)}”`;
  const read = () => file.slice(0, 1).arrayBuffer();
  if (entry?.isDirectory || !(await read().catch(() => null)))
    return toast(
      `${name} is a folder, or cannot be read. Drop one photo to search by it; \`texstore ingest\` adds folders.`,
    );
  if (file.size > MOST_MIB * 2 ** 20) return toast(`${name} is over the limit of ${MOST_MIB} MiB.`);
  const id = Date.now();
  files.set(String(id), file);
  go(link(`/upload/${id}`));
}

export function uploadButton() {
  const onchange = ({ target }) => {
    searchBy(target.files[0]);
    target.value = "";
  };
  const onclick = () => document.getElementById("file").click();
  const lens = [h("circle", { cx: 9, cy: 9, r: 5.5 }), h("path", { d: "M13 13l4 4" })];
  return [
    h(
      "button",
      { id: "choose", "aria-label": "Search by photo", title: "Or drop or paste a photo anywhere", onclick },
      h("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, lens),
      h("span", null, "Search by photo"),
    ),
    h("input", { id: "file", type: "file", hidden: true, onchange }),
  ];
}

export const dropVeil = () =>
  h(
    "div",
    { class: "drop", id: "drop", hidden: !isDragging, ondragleave: () => (isDragging = false) },
    h("p", null, "Drop a photo to search by it"),
  );

async function findHits(path, options) {
  const response = await call(path, options);
  return {
    hits: await response.json().catch(cutOff),
    searched: response.headers.get("Texstore-Example-Box"),
  };
}

export function upload(id) {
  const body = files.get(id);
  const [division, search, viewer, similar] = [resource(), resource(findHits), stage(), similarPanel()];

  return (params) => {
    if (!body) {
      const text = "A photo that you search by is not stored, so a reload forgets it.";
      return { title: "Search by photo", content: notice("Choose the photo again", text) };
    }
    // Both are held, or every commit would upload the photo again.
    const found = division("api/preview/regions", { body, held: true });
    const [name, box, image] = [shown(body.name), readBox(params), found.data];
    if (!image) return { title: name, content: failure(found) || notice(name, "Finding its regions…") };
    const find = (options) =>
      search(`api/search/photo${query({ box: box?.join(","), ...options })}`, { body, held: true });
    const results = similar(params, find);
    const searched = box || results.found.busy ? null : results.found.data?.searched;
    const isWhole = params.get("by") === "photo";
    const chosen = isWhole ? null : image.outlines.find((one) => String(one.box) === searched)?.region;
    const what = box ? "The box" : isWhole ? "The whole photo" : "The outlined region";
    const source = h(
      "section",
      { class: "source" },
      heading(
        "h1",
        name,
        `${image.width} × ${image.height} · ${count(image.outlines.length, "region")} · not stored`,
      ),
      viewer.draw({
        ...image,
        // The server draws it, since a browser cannot show HEIC, TIFF or RAW.
        picture: (size) => picture(`api/preview?size=${size}`, name, body),
        chosen,
        box: box ?? (chosen == null ? searched?.split(",").map(Number) : null),
        large: params.has("large"),
        hint: `${what} is searched. Drag a box, or click a region for the box around it.`,
        onRegion: (region) => chooseBox(image.outlines[region].box),
      }),
      results.pointer,
    );
    return { title: name, content: h("div", { class: "explore" }, source, results.section) };
  };
}

addEventListener("paste", (event) => searchBy(event.clipboardData.files[0]));
function welcomeFiles(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  isDragging = true;
  redraw();
}
addEventListener("dragenter", welcomeFiles);
addEventListener("dragover", welcomeFiles);
addEventListener("drop", (event) => {
  isDragging = false;
  redraw();
  const item = [...event.dataTransfer.items].find(({ kind }) => kind === "file");
  if (!item) return;
  event.preventDefault();
  searchBy(item.getAsFile(), item.webkitGetAsEntry());
});
