// A chart for every metric, in groups. Only the charts that are on or near the screen are fetched and drawn.

import { showMetric, spreadOf } from "./curves.js";
import { byId, element } from "./elements.js";

const FIRST_GROUPS = ["league", "eval", "train", "env", "learner"];
const narrowScreen = matchMedia("(max-width: 600px)"); // it has one chart to a row, so groups start folded

const figures = new Map();
const groups = new Map();
const near = new Set();
let observer;
let lastFilter = "";

export function watchGrid(onNewlyNear) {
  const notice = (changes) => {
    for (const { target, isIntersecting } of changes) isIntersecting ? near.add(target) : near.delete(target);
    if (changes.some((change) => change.isIntersecting)) onNewlyNear();
  };
  observer = new IntersectionObserver(notice, { rootMargin: "200px" });
}

export const metricsOnScreen = () => [...near].map((figure) => figure.dataset.name);

export function showGrid(view) {
  const shown = view.runs.filter((run) => !view.hidden.has(run.entry.path));
  const all = [...new Set(shown.flatMap((run) => chartsOf(run, view)))].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b, "en", { numeric: true }));
  const words = view.filter.toLowerCase().split(/\s+/).filter(Boolean);
  const names = all.filter((name) => words.every((word) => name.toLowerCase().includes(word)));

  const grouped = Map.groupBy(names, groupOf);
  const sections = [...grouped].map(([title, members]) => {
    const section = kept(groups, title, makeGroup);
    section.querySelector("summary span").textContent = members.length;
    section.style.setProperty("--charts", members.length); // small groups share a row
    place(section.querySelector(".charts"), members.map((name) => kept(figures, name, makeFigure)));
    return section;
  });
  if (view.filter !== lastFilter) for (const group of groups.values()) group.open = words.length > 0 || !narrowScreen.matches;
  lastFilter = view.filter;
  place(byId("metrics"), sections);
  const nothing = all.length ? "No metric's name has those words." : shown.length ? "Nothing has been recorded yet." : "No run is ticked.";
  Object.assign(byId("no-metrics"), { hidden: names.length > 0, textContent: nothing });
  for (const figure of near) if (figure.isConnected) showMetric(figure, figure.dataset.name, view, "");
}

// While a _min and a _max are their mean's band, they need no charts of their own.
function chartsOf(run, view) {
  const names = [...run.sizes.keys()];
  const inBands = new Set(view.spread ? names.flatMap((name) => spreadOf(name, run)) : []);
  return names.filter((name) => !inBands.has(name));
}

const groupOf = (name) => name.split("/")[0];
const rank = (name) => (FIRST_GROUPS.includes(groupOf(name)) ? FIRST_GROUPS.indexOf(groupOf(name)) : FIRST_GROUPS.length);

function kept(made, key, make) {
  if (!made.has(key)) made.set(key, make(key));
  return made.get(key);
}

function makeGroup(title) {
  const group = element("details", "", element("summary", "", title, element("span", "faint")), element("div", "charts"));
  return Object.assign(group, { open: lastFilter.trim() !== "" || !narrowScreen.matches });
}

function makeFigure(name) {
  const figure = element("figure", "", element("h3", "", name), element("div", "chart"), element("p", "note"));
  figure.dataset.name = figure.firstChild.title = name;
  observer.observe(figure);
  return figure;
}

function place(parent, children) {
  const same = children.length === parent.children.length && children.every((child, index) => child === parent.children[index]);
  if (!same) parent.replaceChildren(...children);
}
