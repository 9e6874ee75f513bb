// A population's lineage, and how each searched hyperparameter has changed.

import { line, plain, plot, showEmpty } from "./charts.js";
import { isPopulation, memberLabel } from "./data.js";
import { byId, colourOf, element, fill, shortKey } from "./elements.js";

const CAUSES = {
  replaced: ["circle", "●", "replaced from"],
  diverged: ["x", "✕", "diverged, and restarted from"],
  joined: ["diamond", "◆", "joined, starting from"],
};

const memberLine = (entry, id, x, y, style) => line(memberLabel(entry, id), colourOf(id), x, y, style);
const logScale = (bounds) => ({ type: "log", tickformat: ".0e", dtick: bounds[1] / bounds[0] > 30 ? 1 : "D2", range: [Math.log10(bounds[0]) - 0.1, Math.log10(bounds[1]) + 0.1] });

export function showEvolution({ entry, lineage, status: { run, members }, config }, { axis, theme }) {
  const panel = byId("evolution");
  const search = config.evolution.search;
  const keys = Object.keys(search);
  panel.hidden = !isPopulation(members);
  const now = run.offline ? { ...run, env_steps: run.updates } : run;
  const signature = JSON.stringify([search, lineage.length, lineage.at(-1), now[axis], members.length, axis, theme, panel.clientWidth]);
  if (panel.hidden || panel.drawn === signature) return;
  panel.drawn = signature;

  const searched = byId("searched");
  if (searched.dataset.keys !== keys.join()) {
    searched.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    searched.replaceChildren(...keys.map((key) => element("figure", "", element("h3", "", shortKey(key)), element("div", "chart"))));
    searched.dataset.keys = keys.join();
  }
  const lives = members.map((member) => {
    const starts = lineage.filter((record) => record.member === member.id);
    return { id: member.id, starts, x: [...starts, member.state === "retired" ? starts.at(-1) : now].filter(Boolean).map((at) => at[axis]) };
  }).filter((life) => life.starts.length);
  if (!lives.length) return panel.querySelectorAll(".chart").forEach((chart) => showEmpty(chart, "No member has started yet."));

  showLineage(entry, lineage, lives, members, axis);
  searched.querySelectorAll(".chart").forEach((chart, index) => {
    const key = keys[index];
    const traces = lives.map(({ id, starts, x }) => memberLine(entry, id, x, [...starts, starts.at(-1)].map((start) => start.hyperparameters[key]), { shape: "hv" }));
    plot(chart, traces, axis, search[key].log_uniform ? logScale(search[key].log_uniform) : {});
  });
}

function showLineage(entry, lineage, lives, members, axis) {
  const lanes = lives.map(({ id, x }) => ({ ...memberLine(entry, id, [x[0], x.at(-1)], [id, id], { width: 3 }), hoverinfo: "skip" }));
  const copies = members.map(({ id }) => {
    const children = lineage.filter((record) => record.parents.includes(id));
    const trace = memberLine(entry, id, children.flatMap((child) => [child[axis], child[axis], null]), children.flatMap((child) => [id, child.member, null]), { width: 1.2 });
    const thrice = (value) => children.flatMap((child) => Array(3).fill(value(child)));
    const marker = { color: colourOf(id), symbol: thrice((child) => CAUSES[child.cause][0]), size: children.flatMap(() => [0, 9, 0]), opacity: 1, line: { width: 0 } };
    const hovertext = thrice((child) => `generation ${child.generation}: member ${child.member} ${CAUSES[child.cause][2]} ${child.parents.join(", ")}`);
    return { ...trace, mode: "lines+markers", marker, hovertext, hoverinfo: "text" };
  });
  const rows = { dtick: Math.ceil(members.length / 8), tickprefix: "member ", showgrid: false, range: [members.length - 0.6, -0.4] };
  const named = members.filter(({ id, policy }) => policy && id % rows.dtick === 0);
  if (named.length) Object.assign(rows, { tickprefix: "", tickmode: "array", tickvals: named.map(({ id }) => id), ticktext: named.map(({ id }) => plain(memberLabel(entry, id))) });
  plot(byId("lineage"), [...lanes, ...copies], axis, rows);

  const causes = Object.keys(CAUSES).filter((cause) => cause === "replaced" || lineage.some((record) => record.cause === cause && record.parents.length));
  const key = (sign, text) => element("span", "", element("span", "sign", sign), text);
  fill(byId("lineage-legend"), key("━", "a member, while it trains"), key("│", "a copy of weights"), ...causes.map((cause) => key(CAUSES[cause][1], `${CAUSES[cause][2]} the member of this colour`)));
}
