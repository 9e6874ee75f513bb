// One metric's chart: the curves of every run and member, with smoothing, a log scale and the spread.

import { line, plot, showEmpty } from "./charts.js";
import { memberLabel, pointsIn } from "./data.js";
import { colourOf, dashOf, number } from "./elements.js";

// A mean's band runs from its _min to its _max, which are written at the same moments.
export function spreadOf(name, run) {
  if (!name.endsWith("_mean")) return [];
  const bounds = ["min", "max"].map((end) => name.replace(/mean$/, end));
  return bounds.every((bound) => run.sizes.get(bound) === run.sizes.get(name)) ? bounds : [];
}

export const namesToRead = (name, run, view) => [name, ...(view.spread ? spreadOf(name, run) : [])];

// An exponential moving average. It is weighted by the points so far, so its start is not pulled towards 0.
export function smoothed(values, decay) {
  let [mean, weight] = [0, 0];
  return values.map((value) => {
    if (value === null) return null;
    weight = decay * weight + 1;
    mean = decay ? mean + (value - mean) / weight : value;
    return mean;
  });
}

// `figure` holds a .chart and a .note. It is drawn again only if something has changed.
export function showMetric(figure, name, view, empty) {
  const shown = view.runs.filter((run) => !view.hidden.has(run.entry.path) && run.sizes.has(name));
  const loaded = shown.map((run) => [run.entry.path, run.entry.member_labels, namesToRead(name, run, view).map((each) => pointsIn(run.curves(each) ?? []))]);
  const signature = JSON.stringify([name, loaded, view.axis, view.smoothing, view.log, view.theme, view.connected, view.runs.length, empty, figure.clientWidth]);
  if (figure.drawn === signature || !figure.checkVisibility()) return;
  figure.drawn = signature;

  const [chart, note] = [figure.querySelector(".chart"), figure.querySelector(".note")];
  const curves = shown.flatMap((run) => describeCurves(run, name, view));
  if (!curves.length) {
    note.textContent = "";
    return showEmpty(chart, !shown.length ? empty : view.connected ? "Loading…" : "This was not loaded before the server went away.");
  }
  const values = curves.flatMap((curve) => curve.values).filter((value) => value !== null);
  const positive = values.filter((value) => value > 0);
  const log = view.log && positive.length > 0;
  const bands = curves.filter((curve) => curve.low && !(log && curve.low.some((value) => value <= 0)));
  const notes = [
    view.log && !log && "The scale is linear, since no value is above 0.",
    log && positive.length < values.length && `Left out, for being 0 or less: ${number(values.length - positive.length)} of ${number(values.length)} points.`,
    bands.length < curves.filter((curve) => curve.low).length && "A spread that reaches 0 is left out.",
  ];
  note.textContent = notes.filter(Boolean).join(" ");
  const traces = [...bands.map((curve) => band(curve, bands.length)), ...curves.flatMap((curve) => lines(curve, view.smoothing, log))];
  plot(chart, traces, view.axis, log ? logAxis([...positive, ...bands.flatMap((curve) => [...curve.low, ...curve.high])]) : {}, name);
}

// One run's members differ in colour. Among several runs, the runs do.
function describeCurves(run, name, view) {
  const several = view.runs.length > 1;
  const [lows, highs] = namesToRead(name, run, view).slice(1).map((bound) => run.curves(bound));
  return (run.curves(name) ?? []).map((curve, _, all) => {
    const x = curve[view.axis];
    const member = curve.member < 0 ? "run" : memberLabel(run.entry, curve.member);
    const [low, high] = [lows, highs].map((bounds) => bounds?.find((each) => each.member === curve.member && each.total === curve.total && each.values.length === x.length)?.values);
    return {
      label: several ? run.entry.label + (all.length > 1 ? `, ${member}` : "") : member,
      colour: curve.member < 0 && !several && run.status?.members.length > 1 ? "#8a93a3" : colourOf(several ? run.entry.number : curve.member),
      style: several ? { dash: dashOf(run.entry.number), width: all.length > 1 ? 1.2 : 1.8 } : {},
      x,
      values: curve.values,
      low: high && low,
      high,
    };
  });
}

function band({ x, low, high, colour }, count) {
  const outline = { x: [...x, ...x.toReversed()], y: [...high, ...low.toReversed()] };
  return { ...outline, meta: "spread", mode: "lines", fill: "toself", fillcolor: colour, opacity: count > 2 ? 0.09 : 0.16, line: { color: colour, width: x.length > 1 ? 0 : 6 }, hoverinfo: "skip" };
}

function lines({ label, colour, style, x, values }, smoothing, log) {
  const drawable = (ys) => (log ? ys.map((y, index) => (y > 0 && values[index] > 0 ? y : null)) : ys);
  const main = { ...line(label, colour, x, drawable(smoothed(values, smoothing)), style), meta: "curve" };
  // A point with a gap on each side has no line to show it.
  const isAlone = main.y.map((y, index) => y !== null && (main.y[index - 1] ?? null) === null && (main.y[index + 1] ?? null) === null);
  if (isAlone.includes(true)) Object.assign(main, { mode: "lines+markers", marker: { color: colour, opacity: 1, line: { width: 0 }, size: isAlone.map((alone) => (alone ? 6 : 0)) } });
  if (!smoothing) return [main];
  return [{ ...line(label, colour, x, drawable(values), { ...style, width: 1 }), meta: "raw", opacity: 0.25, hoverinfo: "skip" }, main];
}

// Plotly's own ticks crowd a small chart that spans about one power of ten.
function logAxis(values) {
  const [low, high] = [Math.min, Math.max].map((pick) => Math.log10(values.reduce((a, b) => pick(a, b))));
  const span = high - low;
  if (span > 2) return { type: "log", dtick: Math.ceil(span / 5) };
  if (span > 0 && span < 0.7) return { type: "log", nticks: 5 };
  const tickvals = [-1, 0, 1, 2, 3].flatMap((power) => [1, 2, 5].map((digit) => Number(`${digit}e${Math.floor(low) + power}`)));
  return { type: "log", tickvals, ticktext: tickvals.map((tick) => (tick < 0.001 || tick >= 1e6 ? tick.toExponential() : number(tick))) };
}
