// Describe the page as a function of its state, and bring the elements in line with that description.
//
// An element is made once and then changed in place, so it keeps its focus, its scroll position and what
// was typed into it. Strings become text nodes, never markup, so users' text stays text.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap(); // for each element: its attributes, and its children by key
let [root, describe, isDue] = [null, null, false];

/** Describe an element. In a list whose members come and go, give each a `key`. */
export const h = (tag, attributes, ...children) => ({ tag, attributes: attributes ?? {}, children });

export function mount(element, description) {
  [root, describe] = [element, description];
  redraw();
}

/** Call this after any change of state. Several changes in a row are drawn together. */
export function redraw() {
  if (isDue || !root) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    const focused = document.activeElement;
    update(root, describe());
    if (document.activeElement === document.body) focused.focus({ preventScroll: true }); // it was moved
  });
}

/** A child without a key is known by its place, which a sibling that is left out does not shift. */
function* withKeys(children, place = "") {
  for (const [at, child] of children.entries()) {
    if (Array.isArray(child)) yield* withKeys(child, `${place}${at}.`);
    else if (child?.tag) yield [`${child.tag} ${child.attributes.key ?? `@${place}${at}`}`, child];
    else if (child || child === 0) yield [`${place}${at}`, String(child)];
  }
}

function update(element, { attributes, children }) {
  const before = drawn.get(element) ?? { attributes: {}, nodes: new Map() };
  const [wanted, nodes] = [new Map(withKeys(children)), new Map()];
  drawn.set(element, { attributes, nodes });
  for (const name of Object.keys({ ...before.attributes, ...attributes }))
    setAttribute(element, name, attributes[name], before.attributes[name]);
  for (const [key, node] of before.nodes) if (!wanted.has(key)) node.remove();
  let last = null;
  for (const [key, child] of wanted) {
    const node = before.nodes.get(key) ?? create(element, child);
    if (child.tag) update(node, child);
    else if (node.data !== child) node.data = child;
    const next = last ? last.nextSibling : element.firstChild;
    if (node !== next) element.insertBefore(node, next);
    nodes.set(key, (last = node));
  }
  if (element.localName === "select" && element.value !== attributes.value) element.value = attributes.value;
  attributes.drawn?.(element);
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function setAttribute(element, name, value, former) {
  if (name === "checked") element.checked = value;
  else if (value === former || name === "key" || name === "drawn") return;
  else if (name.startsWith("on")) element.addEventListener(name.slice(2), handle);
  else if (name.startsWith("--")) element.style.setProperty(name, value ?? "");
  else if (name === "value" && element.localName === "input") {
    if (element.value !== value) element.value = value;
  } else if (value == null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function handle(event) {
  drawn.get(event.currentTarget).attributes[`on${event.type}`]?.(event);
  redraw();
}

export function notice(title, text, ...more) {
  return h("div", { class: "notice" }, h("h2", null, title), h("p", null, text), more);
}

export function form(attributes, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(event.currentTarget);
  };
  return h("form", { ...attributes, onsubmit }, children);
}

/** A list that also offers `value`, which a typed address may have set to anything. */
export function choice(attributes, options, value, choose) {
  const all = options.some(([one]) => one === value) ? options : [...options, [value, value]];
  return h(
    "select",
    // Not on change: the input event comes first, and the redraw after it would set the old value again.
    { ...attributes, value, oninput: (event) => choose(event.target.value) },
    all.map(([one, text]) => h("option", { key: one, value: one }, text)),
  );
}

export const heading = (level, title, note, ...controls) =>
  h(
    "header",
    { class: "heading" },
    h(level, null, title),
    h("p", null, note),
    controls.some(Boolean) && h("div", { class: "row" }, controls),
  );

export const isTyping = (event) => event.target.matches?.("input:not([type=checkbox], [type=radio]), select");
