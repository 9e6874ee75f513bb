// Draws with Plotly, which reads markup in labels. So any text of a user's goes through `plain`.

import { byId, element, fill } from "./elements.js";

// Left to itself, Plotly writes 2000 in one chart and 2k in the next, depending on where each axis ends.
const TICKS = { env_steps: { tickformat: "~s", hoverformat: ",d" }, seconds: { tickformat: ",~f", hoverformat: ",.1f" } };

let stepsName = "steps";

// An offline run takes no steps, so its curves count updates in their place.
export function nameSteps(runs) {
  stepsName = [...new Set(runs.map(({ entry }) => (entry.run.offline ? "updates" : "steps")))].sort().join(" or ");
  byId("axis").options[0].text = `by ${stepsName}`;
}

export const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

export function showEmpty(target, text) {
  if (target.data) Plotly.purge(target);
  fill(target, element("p", "empty", text));
}

export function plot(target, traces, axis, vertical = {}, subject = "", more = {}) {
  target.querySelector(".empty")?.remove();
  const { color, borderTopColor } = getComputedStyle(target.closest(".card"));
  const lines = { gridcolor: borderTopColor, zeroline: false, automargin: true, ticklabelstandoff: 4 };
  const layout = {
    width: target.clientWidth,
    height: target.clientHeight,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color, size: 11, family: "system-ui, sans-serif" },
    xaxis: { ...lines, ...TICKS[axis], rangemode: "tozero", tickangle: 0, nticks: Math.max(5, Math.round(target.clientWidth / 80)), title: { text: axis === "seconds" ? "seconds" : stepsName, standoff: 4 } },
    yaxis: { ...lines, type: "linear", exponentformat: "e", minexponent: 4, ...vertical },
    showlegend: false,
    hoverlabel: { namelength: -1 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger on a chart scrolls the page
    uirevision: [axis, vertical.type, subject].join(),
    ...more,
  };
  Plotly.react(target, traces, layout, { displayModeBar: false });
}

export function line(name, color, x, y, style = {}) {
  return { x, y, name: plain(name), mode: x.length > 1 ? "lines" : "markers", marker: { color }, line: { color, width: 1.8, ...style } };
}
