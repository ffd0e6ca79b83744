// View: groups of photos that are copies of each other.

import { query } from "./api.js";
import { tile } from "./browse.js";
import { h, heading, notice } from "./dom.js";
import { failure, resource } from "./live.js";
import { pager, paging } from "./pager.js";
import { bytes, count, prose, shown } from "./words.js";

function group(photos) {
  const caption = ({ root, path, width, height, size }) => [
    shown(`${root}/${path}`),
    h("small", null, `${width} × ${height} · ${bytes(size)}`),
  ];
  const tiles = photos.map((photo) => tile(photo, caption(photo), { by: "photo" }));
  return h("ul", { key: photos[0].image, class: "wall panel group", "aria-label": "Copies" }, tiles);
}

export function copies() {
  const groups = resource();

  return (params) => {
    const under = params.get("under");
    const found = groups(`api/copies${query({ under, ...paging(params) })}`);
    const { total, lacking } = found.data ?? {};
    const gap = `Not compared: ${count(lacking ?? 0, "photo")}. \`texstore backfill photo\` adds them.`;
    const content = h(
      "div",
      { class: "sheet results", "aria-busy": String(found.busy) },
      heading(
        "h1",
        under ? `Copies in ${shown(under)}` : "Copies",
        total > 0 && `${count(total, "group")}, each with its largest photo first`,
      ),
      lacking > 0 && h("p", { class: "hint" }, prose(gap)),
      failure(found),
      total === 0 &&
        notice("No copies", "No photo here is a resized, recompressed or retouched form of another."),
      found.data?.groups.map(group),
      pager(params, total),
    );
    return { title: "Copies", content };
  };
}
