// Build elements. Strings become text nodes, never markup, so users' text stays text.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value === true ? "" : value);
  }
  return put(node, children);
}

export function put(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Redraw, and give the focus to the new element that has the focused one's id. */
export function keepingFocus(redraw, fallback) {
  const focused = document.activeElement;
  redraw();
  if (!focused.isConnected) (document.getElementById(focused.id) ?? fallback)?.focus({ preventScroll: true });
}

export function notice(title, ...text) {
  return h("div", { class: "notice" }, h("h2", null, title), h("p", null, text));
}

export function form(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, children);
}

export const isTyping = (event) => event.target.matches?.("input:not([type=checkbox], [type=radio]), select");
