// Make a list one stop for Tab, with the arrow keys moving within it.

function below(items, from, direction) {
  const start = from.getBoundingClientRect();
  const distance = (item) => {
    const { top, left, width } = item.getBoundingClientRect();
    const down = (top - start.top) * direction;
    return down < 4
      ? Infinity
      : Math.round(down) * 1e4 + Math.abs(left + width / 2 - start.left - start.width / 2);
  };
  const nearest = items.reduce((best, item) => (distance(item) < distance(best) ? item : best));
  return distance(nearest) < Infinity ? nearest : from;
}

const itemsOf = (list) => [...list.querySelectorAll("li")];
const controlsOf = (item) => item.querySelectorAll("a[href], button, input");
const stops = new WeakMap(); // the item that each list was left at

function setStop(list) {
  const items = itemsOf(list);
  const stop =
    items.find((item) => item === stops.get(list)) ??
    items.find((item) => item.querySelector("[aria-current]")) ??
    items[0];
  for (const item of items) for (const control of controlsOf(item)) control.tabIndex = item === stop ? 0 : -1;
}

function move(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const [items, from] = [itemsOf(event.currentTarget), event.target.closest("li")];
  const next = {
    ArrowLeft: () => items[items.indexOf(from) - 1] ?? from,
    ArrowRight: () => items[items.indexOf(from) + 1] ?? from,
    ArrowUp: () => below(items, from, -1),
    ArrowDown: () => below(items, from, 1),
    Home: () => items[0],
    End: () => items.at(-1),
  }[event.key]?.();
  if (!next) return;
  event.preventDefault();
  controlsOf(next)[0].focus();
}

/** Attributes to add to a list's own. */
export const ARROWS = {
  drawn: setStop,
  onkeydown: move,
  onfocusin: (event) => stops.set(event.currentTarget, event.target.closest("li")),
};
