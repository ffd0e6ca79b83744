// View: search by a photo that is not in the store. It is chosen, dropped or pasted, and stays in this tab.

import { ask, call, query } from "./api.js";
import { h, notice } from "./dom.js";
import { showBlob } from "./pictures.js";
import { go, link } from "./route.js";
import { similarPanel } from "./similar.js";
import { boxButton, readBox, stage } from "./stage.js";
import { shown } from "./words.js";

const files = new Map();

function searchBy(file) {
  if (!file) return;
  const id = Date.now();
  files.set(String(id), file);
  go(link(`/upload/${id}`));
}

export function acceptUploads() {
  const [input, veil] = ["file", "drop"].map((id) => document.getElementById(id));
  document.getElementById("choose").onclick = () => input.click();
  input.onchange = () => {
    searchBy(input.files[0]);
    input.value = "";
  };
  addEventListener("paste", (event) => searchBy(event.clipboardData.files[0]));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    veil.hidden = false;
  });
  veil.ondragleave = () => (veil.hidden = true);
  addEventListener("drop", (event) => {
    veil.hidden = true;
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    searchBy(event.dataTransfer.files[0]);
  });
}

export async function upload({ id, params, signal }) {
  const body = files.get(id);
  if (!body) {
    const element = notice(
      "Choose the photo again",
      "A photo that you search by is not stored, so a reload forgets it.",
    );
    return { title: "Search by photo", element };
  }
  // The server draws the preview, since a browser cannot show HEIC, TIFF or RAW.
  const preview = await call("api/preview?size=1400", { body, signal });
  const [width, height] = preview.headers.get("Photo-Size").split(",").map(Number);
  const name = shown(body.name);
  const image = h("img", { class: "picture", alt: name, draggable: "false" });
  await showBlob(image, await preview.blob());
  const shownPhoto = stage({ image, width, height });
  const find = ({ box }, options, signal) =>
    ask(`api/search/photo${query({ box: box?.join(","), ...options })}`, { body, signal });
  const similar = similarPanel(find, signal);
  const update = (params) => {
    const example = { box: readBox(params) };
    shownPhoto.choose(example);
    similar.show(example, params);
  };
  update(params);
  const source = h(
    "section",
    { class: "source" },
    h("header", { class: "heading" }, h("h1", null, name), h("p", null, `${width} × ${height} · not stored`)),
    shownPhoto.element,
    h(
      "div",
      { class: "row tools" },
      h("p", { class: "hint" }, "Drag a box. Without one, its largest region is used."),
      boxButton(shownPhoto),
    ),
  );
  return { title: name, element: h("div", { class: "explore" }, source, similar.element), update };
}
