// The table of several runs, and the legends that tell curves apart.

import { hasEnded, memberLabel } from "./data.js";
import { byId, colourOf, dashOf, duration, element, fill, number, rating } from "./elements.js";

const FIXED_COLUMNS = 7;

export const toneOf = (state) => ({ running: "good", solved: "good", failed: "bad" })[state] ?? "";

function swatch(colour, dash = "solid") {
  const made = element("span", "swatch");
  Object.assign(made.style, { color: colour, borderTopStyle: { solid: "solid", dash: "dashed", dot: "dotted" }[dash] });
  return made;
}

const swatchOf = ({ entry }) => swatch(colourOf(entry.number), dashOf(entry.number));

export function showLegends({ runs, hidden, selected }) {
  const members = selected.status.members;
  const entries = () => {
    if (runs.length > 1) return runs.filter((run) => !hidden.has(run.entry.path)).map((run) => element("span", "", swatchOf(run), run.entry.label));
    return members.length > 1 ? members.filter((member) => member.state !== "retired").map(({ id }) => element("span", "", swatch(colourOf(id)), memberLabel(selected.entry, id))) : [];
  };
  for (const legend of document.querySelectorAll(".curves-legend")) fill(legend, ...entries());
}

// The rows are kept from one refresh to the next, so that a click or the focus on one is never lost.
export function showRuns({ runs, hidden, selected, connected }) {
  byId("runs").hidden = runs.length < 2;
  document.body.classList.toggle("several", runs.length > 1);
  byId("runs").classList.toggle("rated", runs.some((run) => run.entry.run.rating !== null));
  const body = byId("runs").querySelector("tbody");
  const keys = Object.keys(runs[0].entry.differences); // every run has the same ones
  const shape = JSON.stringify([runs.map((run) => run.entry.path), keys]);
  if (body.dataset.shape !== shape) {
    const head = byId("runs").querySelector("thead tr");
    head.replaceChildren(...[...head.children].slice(0, FIXED_COLUMNS), ...keys.map((key) => element("th", "key", key)));
    body.replaceChildren(...runs.map((run) => makeRow(run, head.children.length)));
  }
  body.dataset.shape = shape;
  runs.forEach((each, index) => {
    const { run, path, differences } = each.entry;
    const row = body.children[index];
    const known = connected || hasEnded(run);
    const texts = [known ? run.state : "unknown", rating(run.rating), number(run.best_return), number(run.eval_return), number(run.env_steps), duration(run.seconds), ...keys.map((key) => differences[key])];
    texts.forEach((text, column) => {
      const cell = row.children[column + 1];
      if (cell.textContent !== text) cell.textContent = text;
    });
    row.children[1].className = known ? toneOf(run.state) : "";
    row.classList.toggle("selected", each === selected);
    row.querySelector("input").checked = !hidden.has(path);
    row.querySelector("button").ariaPressed = each === selected;
  });
}

function makeRow(run, columns) {
  const { label, path } = run.entry;
  const tick = Object.assign(element("input", ""), { type: "checkbox", value: path, ariaLabel: `Draw the curves of ${label}` });
  const name = Object.assign(element("button", "link", label), { value: path, title: path });
  return element("tr", "", element("td", "", tick, swatchOf(run), name), ...Array.from({ length: columns - 1 }, () => element("td", "")));
}
