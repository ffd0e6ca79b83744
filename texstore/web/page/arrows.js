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

export function withArrows(list) {
  const items = [...list.querySelectorAll("li")];
  const controls = (item) => item.querySelectorAll("a, button, input");
  const enter = (chosen) => {
    for (const item of items)
      for (const control of controls(item)) control.tabIndex = item === chosen ? 0 : -1;
  };
  enter(items.find((item) => item.querySelector("[aria-current]")) ?? items[0]);
  list.addEventListener("focusin", (event) => enter(event.target.closest("li")));
  list.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const from = event.target.closest("li");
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
    controls(next)[0].focus();
  });
  return list;
}
