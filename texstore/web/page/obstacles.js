// Views for when the one that was asked for cannot be shown.

import { ask, hasToken, keepToken } from "./api.js";
import { form, h, notice } from "./dom.js";
import { redraw } from "./route.js";
import { prose } from "./words.js";

function tokenView() {
  const input = h("input", {
    id: "token",
    type: "password",
    "aria-label": "Token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const enter = () => {
    keepToken(input.value.trim());
    redraw();
  };
  const text = hasToken()
    ? "That token is not right. Open the link that `texstore serve` printed, or try again."
    : "Open the link that `texstore serve` printed, or enter its token.";
  const element = notice("This store needs a token", prose(text));
  element.append(form({ class: "row" }, enter, input, h("button", { class: "primary" }, "Open")));
  return { title: "Token", element, focus: input };
}

export async function obstacle(error) {
  if (error.status === 401) return tokenView();
  if (error.status === 409 && !(await ask("health").catch(() => ({ store: true }))).store) {
    const text =
      "This page opens by itself once the first ingest has made it. If none is scheduled, run `texstore ingest PHOTOS`.";
    return { title: "No store yet", element: notice("There is no store yet", prose(text)), awaited: true };
  }
  const element = notice("That did not work", prose(error.message));
  element.append(
    h(
      "div",
      { class: "row" },
      h("button", { onclick: redraw }, "Try again"),
      h("a", { href: "#/" }, "Browse all photos"),
    ),
  );
  return { title: "Error", element };
}
