// The charts. Plotly reads markup in labels, so they hold only numbers and config keys.

import { byId, colourOf, element, fill, shortKey } from "./elements.js";

function plot(target, traces, axis, empty, vertical = {}) {
  if (!traces.length) {
    Plotly.purge(target);
    return fill(target, element("p", "empty", empty));
  }
  target.querySelector(".empty")?.remove();
  const { color, borderTopColor } = getComputedStyle(target.closest(".card"));
  const lines = { gridcolor: borderTopColor, zeroline: false, automargin: true };
  const layout = {
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color, size: 11, family: "system-ui, sans-serif" },
    xaxis: { ...lines, rangemode: "tozero", title: { text: axis === "seconds" ? "seconds" : "steps", standoff: 4 } },
    yaxis: { ...lines, ...vertical },
    showlegend: false,
    uirevision: axis + empty,
  };
  Plotly.react(target, traces, layout, { displayModeBar: false, responsive: true });
}

function line(member, x, y, style = {}) {
  const color = colourOf(member);
  return { x, y, name: member < 0 ? "run" : `member ${member}`, mode: x.length > 1 ? "lines" : "markers", marker: { color }, line: { color, width: 1.8, ...style } };
}

const logScale = (bounds) => ({ type: "log", tickformat: ".0e", dtick: bounds[1] / bounds[0] > 30 ? 1 : "D2", range: [Math.log10(bounds[0]) - 0.1, Math.log10(bounds[1]) + 0.1] });

export function showCurves(id, curves, axis, empty) {
  plot(byId(id), curves.map((curve) => line(curve.member, curve[axis], curve.values)), axis, empty);
}

export function showEvolution(lineage, { run, members }, axis, search) {
  const panel = byId("evolution");
  const keys = Object.keys(search);
  panel.hidden = members.length < 2;
  if (panel.hidden) return;
  if (!panel.children.length) {
    const titles = ["Lineage: who started from whom", ...keys.map(shortKey)];
    panel.append(...titles.map((title) => element("div", "", element("h3", "", title), element("div", "chart"))));
  }
  const [tree, ...charts] = panel.querySelectorAll(".chart");
  const lives = members.map((member) => {
    const starts = lineage.filter((record) => record.member === member.id);
    return { id: member.id, starts, x: [...starts, member.state === "retired" ? starts.at(-1) : run].filter(Boolean).map((at) => at[axis]) };
  }).filter((life) => life.starts.length);

  const lanes = lives.map(({ id, x }) => line(id, [x[0], x.at(-1)], [id, id]));
  const gifts = members.map(({ id }) => {
    const children = lineage.filter((record) => record.parents.includes(id));
    const trace = line(id, children.flatMap((child) => [child[axis], child[axis], null]), children.flatMap((child) => [id, child.member, null]), { width: 1.2 });
    return { ...trace, mode: "lines+markers", marker: { color: colourOf(id), size: children.flatMap(() => [0, 8, 0]), opacity: 1, line: { width: 0 } } };
  });
  plot(tree, [...lanes, ...gifts], axis, "No member has started yet.", { dtick: Math.ceil(members.length / 8), showgrid: false, autorange: "reversed" });

  keys.forEach((key, index) => {
    const traces = lives.map(({ id, starts, x }) => line(id, x, [...starts, starts.at(-1)].map((start) => start.hyperparameters[key]), { shape: "hv" }));
    plot(charts[index], traces, axis, "No member has started yet.", search[key].log_uniform ? logScale(search[key].log_uniform) : {});
  });
}
