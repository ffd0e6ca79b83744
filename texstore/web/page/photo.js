// View: a stored photo with its regions, beside what is like the chosen one.

import { ask } from "./api.js";
import { regionBars } from "./bars.js";
import { nameOf, naming } from "./concepts.js";
import { h, heading } from "./dom.js";
import { labelForm } from "./field.js";
import { failure, resource } from "./live.js";
import { picture } from "./pictures.js";
import { amended, go } from "./route.js";
import { similarPanel } from "./similar.js";
import { readBox, stage } from "./stage.js";
import { count, day, fileName, percent, shown } from "./words.js";

const placeOf = ({ root, path }) => `${root}/${path}`;
const regionLink = (region) => amended({ region, box: null, start: null });

function title(image, wanted) {
  const file = image.copies.find((one) => placeOf(one) === wanted) ?? image;
  const others = image.copies.map(placeOf).filter((place) => place !== placeOf(file));
  const facts = [
    shown(placeOf(file).replace(/\/[^/]*$/, "")),
    `${image.width} × ${image.height}`,
    file.taken && day(file.taken),
    count(image.regions.length, "region"),
  ];
  const header = [
    heading("h1", fileName(file.path), facts.filter(Boolean).join(" · ")),
    others.length > 0 && h("p", { class: "hint twins" }, `Also at ${shown(others.join(", "))}`),
  ];
  return [fileName(file.path), header];
}

export function photo(id) {
  const [record, outlines, areas] = [resource(), resource(), resource()];
  const search = resource(async (path, options) => ({ hits: await ask(path, options) }));
  const [viewer, similar, field] = [stage(), similarPanel(), labelForm("label-subject")];
  const firsts = new Map(); // the region that the view opened on, which a new label or model must not change

  function chooseSubject(image, regions, params) {
    const [box, start] = [readBox(params), params.get("start")];
    if (box) return image.boxes.find((one) => String(one.box) === String(box)) ?? { image: image.image, box };
    const find = (wanted) => regions.find(({ region }) => String(region) === String(wanted));
    if (!find(firsts.get(start)))
      firsts.set(start, (regions.find((one) => nameOf(one) === start) ?? regions[0]).region);
    return find(params.get("region")) ?? find(firsts.get(start));
  }

  return (params) => {
    const found = record(`api/images/${id}`);
    const image = found.data;
    if (!image) {
      const content = failure(found, "That did not work", h("a", { href: "#/" }, "Browse all photos"));
      return { title: content ? "Error" : "Loading", content };
    }
    const regions = image.regions.toSorted((first, second) => second.area - first.area);
    const subject = chooseSubject(image, regions, params);
    const isBox = subject.region == null;
    const example = isBox ? { image: image.image, box: subject.box } : { region: subject.region };
    const results = similar(params, (options, held) =>
      search("api/search", { json: { ...example, ...options }, held }),
    );
    const [name, header] = title(image, params.get("file"));
    const about = isBox
      ? `A box of ${subject.box[2]} × ${subject.box[3]}`
      : `Region ${subject.region} · ${percent(subject.area)} of the photo`;
    const source = h(
      "section",
      { class: "source" },
      header,
      viewer.draw({
        ...image,
        picture: (size) => picture(`api/images/${id}/thumbnail?size=${size}`, name),
        outlines: outlines(`api/images/${id}/outlines`, { held: true, beat: regions[0].region }).data ?? [],
        areas: areas(`api/images/${id}/areas`).data ?? [],
        chosen: subject.region,
        box: example.box,
        large: params.has("large"),
        hint: "Click a region, or drag a box.",
        onRegion: (region) => go(regionLink(region)),
      }),
      h(
        "div",
        { class: "panel subject", role: "group", "aria-label": `Label this ${isBox ? "box" : "region"}` },
        h("p", null, naming(subject), h("small", null, about)),
        field([subject]),
      ),
      regionBars(regions, subject.region, regionLink, viewer.point),
      results.pointer,
    );
    return { title: name, content: h("div", { class: "explore" }, source, results.section) };
  };
}
