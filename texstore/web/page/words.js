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
export const day = (taken) => new Date(taken).toLocaleDateString("en-GB", { dateStyle: "medium" });
export const moment = (time) =>
  new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
export const month = (name) =>
  new Date(`${name}-15T12:00`).toLocaleDateString("en-GB", { month: "long", year: "numeric" });

export function bytes(size) {
  return size < 1e9 ? `${(size / 1e6).toFixed(1)} MB` : `${(size / 1e9).toFixed(1)} GB`;
}

/** Turn the `commands` in a message into code. */
export const prose = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", null, piece) : piece));
