// Numbers, dates and names as the page writes them.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Only nothing is 0%, and only everything is 100%. */
export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 0.999999 ? ">99%" : `${Math.round(share * 100)}%`;
}

/** Spell out the characters that would hide or reverse part of a name. */
export const shown = (text) =>
  text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export const fileName = (path) => shown(path.split("/").at(-1));

/** Making a format costs far more than using it, so each is made once, when it is first needed. */
function dateFormat(options) {
  let format;
  return (time) => {
    const date = new Date(time);
    format ??= new Intl.DateTimeFormat("en-GB", options);
    return Number.isNaN(date.getTime()) ? String(time) : format.format(date);
  };
}
const monthOf = dateFormat({ month: "long", year: "numeric" });
export const day = dateFormat({ dateStyle: "medium" });
export const moment = dateFormat({ dateStyle: "medium", timeStyle: "medium" });
export const month = (name) => monthOf(`${name}-15T12:00`);

export function bytes(size) {
  return size < 1e9 ? `${(size / 1e6).toFixed(1)} MB` : `${(size / 1e9).toFixed(1)} GB`;
}

/** Turn the `commands` in a message into code. */
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", null, piece) : piece));
