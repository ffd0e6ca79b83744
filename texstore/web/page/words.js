// Numbers, dates and names as the page writes them.

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

/** Spell out the characters that would hide or reverse part of a name. */
export const shown = (text) =>
  text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

export const fileName = (path) => shown(path.split("/").at(-1));
export const day = (taken) => new Date(taken).toLocaleDateString("en-GB", { dateStyle: "medium" });

export function bytes(size) {
  return size < 1e9 ? `${(size / 1e6).toFixed(1)} MB` : `${(size / 1e9).toFixed(1)} GB`;
}

/** Turn the `commands` in a message into code. */
export function prose(text) {
  return text.split("`").map((piece, at) => {
    return at % 2 ? Object.assign(document.createElement("code"), { textContent: piece }) : piece;
  });
}
