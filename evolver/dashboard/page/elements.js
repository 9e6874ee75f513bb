// Building blocks. Strings only ever become text nodes, so nothing that a worker sends can be markup.

// Neighbours in hue differ in lightness too, and each shows on a light and on a dark page.
const COLOURS = ["#2f74ee", "#f59a1e", "#17964a", "#f783d0", "#9a3fd6", "#3ccbe6", "#8f6238", "#e02424"];
const LONGEST_ANCHOR_NAME = 16;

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

export const rating = (value) => number(value === null ? null : Math.round(value) || 0); // never -0

// For a chart that already names the policy, and has the whole name on hover.
export function anchorName({ name, policy }) {
  const letters = [...(name.startsWith(`${policy}:`) ? name.slice(policy.length + 1) : name)];
  return letters.length > LONGEST_ANCHOR_NAME ? `${letters.slice(0, LONGEST_ANCHOR_NAME - 1).join("")}…` : letters.join("");
}

export function duration(seconds) {
  const [size, name] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 172800 ? [3600, "h"] : [86400, "days"];
  return `${Math.round(seconds / size)} ${name}`;
}

// A table that does not fit fades out where it goes on, and the note after it says so, since a phone shows no scroll bar.
export function markOverflow() {
  for (const box of document.querySelectorAll(".scroll")) {
    const [isWide, isTall] = [box.scrollWidth > box.clientWidth + 1, box.scrollHeight > box.clientHeight + 1];
    box.classList.toggle("goes-on", box.scrollLeft + box.clientWidth < box.scrollWidth - 1);
    const ways = [isWide && "sideways for more columns", isTall && "down for more rows"].filter(Boolean);
    box.nextElementSibling.textContent = ways.length ? `Scroll ${ways.join(", and ")}.` : "";
  }
}

// Leaves an unchanged part alone, so that a selection or a scroll position in it survives.
export function fill(parent, ...children) {
  const same = children.length === parent.children.length && children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!same) parent.replaceChildren(...children);
}
