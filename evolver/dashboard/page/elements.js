// Building blocks. Strings only ever become text nodes, so nothing that a worker sends can be markup.

const COLOURS = ["#3b82f6", "#f08a24", "#1fa971", "#d6508f", "#8b6be8", "#17a8c0", "#b59a1a", "#e0524a"];

export const byId = (id) => document.getElementById(id);
export const colourOf = (member) => COLOURS[Math.max(member, 0) % COLOURS.length];
export const dashOf = (run) => ["solid", "dash", "dot"][Math.floor(run / COLOURS.length) % 3]; // once the colours run out
export const shortKey = (key) => key.slice(key.indexOf(".") + 1);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

export function number(value) {
  if (value === null || value === undefined) return "–";
  if (value && Math.abs(value) < 0.001) return value.toExponential(2);
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function duration(seconds) {
  const [size, name] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172800 ? [3600, "h"] : [86400, "days"];
  return `${Math.round(seconds / size)} ${name}`;
}

// Leaves an unchanged part alone, so that a selection or a scroll position in it survives.
export function fill(parent, ...children) {
  const same = children.length === parent.children.length && children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!same) parent.replaceChildren(...children);
}
