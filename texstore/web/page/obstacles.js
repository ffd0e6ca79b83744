// Views for when the one that was asked for cannot be shown.

import { hasToken, keepToken } from "./api.js";
import { form, h, notice } from "./dom.js";
import { poll } from "./live.js";
import { prose, shown } from "./words.js";

export function tokenView() {
  const enter = ({ elements: { token } }) => {
    keepToken(token.value.trim());
    token.value = "";
    poll();
  };
  const input = h("input", {
    id: "token",
    type: "password",
    "aria-label": "Token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    drawn: (element) => element.isConnected || queueMicrotask(() => element.focus()),
  });
  const text = hasToken()
    ? "That token is not right. Open the link that `texstore serve` printed, or try again."
    : "Open the link that `texstore serve` printed, or enter its token.";
  const entry = form({ class: "row" }, enter, input, h("button", { class: "primary" }, "Open"));
  return { title: "Token", content: notice("This store needs a token", prose(text), entry) };
}

export function noStoreYet(problems) {
  const text =
    "This page opens by itself once the first ingest has made it. If none is scheduled, run `texstore ingest PHOTOS`.";
  const reasons = problems.map((problem) => h("p", { class: "bad" }, prose(shown(problem))));
  return { title: "No store yet", content: notice("There is no store yet", prose(text), reasons) };
}
