// The field in which a label is typed. Typing anywhere in a view goes into it, so no letter is a shortcut.

import { form, h, isTyping } from "./dom.js";
import { label } from "./labels.js";

const FIELDS = ["label-selection", "label-subject"]; // the first that is on the page gets the keys

/** Make a form. It is drawn with the items to label, `onSent`, and `onRefused` for when they come back. */
export function labelForm(id) {
  let name = "";

  return (items, onSent, onRefused) => {
    if (!items.length) name = ""; // it is not kept for the next selection
    async function send(concept) {
      const typed = name;
      name = "";
      onSent?.();
      if ((await label(items, concept)) || name) return;
      name = typed;
      onRefused?.();
    }
    const field = h("input", {
      id,
      value: name,
      oninput: (event) => (name = event.target.value),
      list: "concept-names",
      placeholder: "Name a concept",
      "aria-label": "Concept",
      required: true,
      maxlength: 200,
      autocomplete: "off",
      autocapitalize: "none",
    });
    return form(
      { class: "row label-form" },
      () => send(name),
      field,
      h("button", { class: "primary" }, "Label"),
      h("button", { type: "button", class: "quiet", onclick: () => send(null) }, "Remove label"),
    );
  };
}

addEventListener("keydown", (event) => {
  const field = FIELDS.map((id) => document.getElementById(id)).find(Boolean);
  const isCommand = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (!field || isCommand || event.defaultPrevented) return;
  const isLetter = /^(\S|Dead|Process)$/u.test(event.key);
  if (isLetter && !isTyping(event)) field.focus({ preventScroll: field.id === FIELDS[0] });
  // More may have been ticked after the name was typed.
  if (event.key === "Enter" && field.id === FIELDS[0] && field.value && event.target.closest(".cards")) {
    event.preventDefault();
    field.form.requestSubmit();
  }
});
