// View: a stored photo with its regions, beside the regions that are like the chosen one.

import { ask } from "./api.js";
import { regionBars } from "./bars.js";
import { nameOf, naming } from "./concepts.js";
import { h, keepingFocus, put } from "./dom.js";
import { labelForm } from "./labels.js";
import { picture } from "./pictures.js";
import { amended, go } from "./route.js";
import { similarPanel } from "./similar.js";
import { boxButton, readBox, stage } from "./stage.js";
import { count, day, fileName, percent, shown } from "./words.js";

let tinted = true;

export async function photo({ id, params, signal }) {
  const [image, outlines] = await Promise.all(
    ["", "/outlines"].map((end) => ask(`api/images/${id}${end}`, { signal })),
  );
  let regions = image.regions.toSorted((first, second) => second.area - first.area);
  let example;

  const regionLink = (region) => amended({ region, box: null, start: null });
  const shownPhoto = stage({
    ...image,
    image: picture(`api/images/${id}/thumbnail?size=1400`, shown(image.path), signal),
    outlines,
    onRegion: (region) => go(regionLink(region)),
  });
  const similar = similarPanel(
    (one, options, signal) => ask("api/search", { json: { ...one, ...options }, signal }),
    signal,
  );
  const list = h("div");
  const subject = h("p");
  const labelling = h(
    "div",
    { class: "panel subject", role: "group", "aria-label": "Label this region" },
    subject,
    labelForm("label-region", () => [example.region]),
  );

  function drawRegions() {
    keepingFocus(() => put(list, regionBars(regions, example.region, regionLink, shownPhoto.point)));
    const chosen = regions.find(({ region }) => region === example.region);
    labelling.hidden = !chosen;
    if (chosen)
      put(
        subject,
        naming(chosen),
        h("small", null, `Region ${chosen.region} · ${percent(chosen.area)} of the photo`),
      );
    shownPhoto.paint(regions);
  }
  function update(params) {
    const box = readBox(params);
    const first = regions.find((one) => nameOf(one) === params.get("start")) ?? regions[0];
    example = box ? { image: image.image, box } : { region: Number(params.get("region") ?? first.region) };
    shownPhoto.choose(example);
    drawRegions();
    similar.show(example, params);
  }
  const relabel = ({ detail: changed }) => {
    regions = regions.map((one) => changed.get(one.region) ?? one);
    drawRegions();
  };
  const tint = () => shownPhoto.element.classList.toggle("tinted", tinted);
  const onchange = (event) => {
    tinted = event.target.checked;
    tint();
  };
  addEventListener("labelled", relabel, { signal });
  tint();
  update(params);

  const folder = shown([image.root, ...image.path.split("/").slice(0, -1)].join("/"));
  const facts = [
    folder,
    `${image.width} × ${image.height}`,
    image.taken && day(image.taken),
    count(regions.length, "region"),
  ];
  const source = h(
    "section",
    { class: "source" },
    h(
      "header",
      { class: "heading" },
      h("h1", null, fileName(image.path)),
      h("p", null, facts.filter(Boolean).join(" · ")),
    ),
    shownPhoto.element,
    h(
      "div",
      { class: "row tools" },
      h("p", { class: "hint" }, "Click a region, or drag a box."),
      boxButton(shownPhoto),
      h("label", null, h("input", { type: "checkbox", checked: tinted, onchange }), "Show regions"),
    ),
    labelling,
    list,
  );
  return {
    title: fileName(image.path),
    element: h("div", { class: "explore" }, source, similar.element),
    update,
  };
}
