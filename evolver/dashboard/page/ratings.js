// One policy's chart of ratings: its snapshots by the step at which they were taken, and its anchors as levels.

import { line, plain, plot } from "./charts.js";
import { memberLabel } from "./data.js";
import { anchorName, colourOf, number, rating } from "./elements.js";

const LABEL_PIXELS = 15;

export function showRatings(chart, players, { entry }, amongSeveral) {
  const { color: ink, backgroundColor: card } = getComputedStyle(chart.closest(".card"));
  const frozen = players.filter((player) => player.kind !== "anchor").sort((a, b) => a.env_steps - b.env_steps);
  const curves = [...Map.groupBy(frozen, (player) => player.member)].map(([member, own]) => curve(memberLabel(entry, member), colourOf(amongSeveral ? entry.number : member), own, card));
  const best = frozen.filter((player) => player.is_best).map((player) => ({
    ...line("best", ink, [player.env_steps], [player.rating]),
    marker: { symbol: "star", size: 15, color: ink, line: { color: card, width: 1 } },
    hoverinfo: "skip",
    meta: "best",
  }));

  const anchors = players.filter((player) => player.kind === "anchor" && player.matches).sort((a, b) => a.rating - b.rating); // the others have no rating yet
  const levels = anchors.map(({ rating: y }) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line: { color: ink, width: 1, dash: "dash" }, opacity: 0.45 }));
  const all = [...anchors, ...frozen].map((player) => player.rating);
  const pixelsPerPoint = (chart.clientHeight - 80) / (Math.max(...all) - Math.min(...all) || 1);
  const more = { shapes: levels, annotations: anchorLabels(anchors, pixelsPerPoint) };
  plot(chart, [...curves, ...best], "env_steps", { tickformat: ",~f" }, entry.path, more);
}

function curve(label, colour, players, card) {
  const each = (value) => players.map(value);
  const isExploiter = players[0].kind === "exploiter";
  return {
    ...line(label, colour, each((player) => player.env_steps), each((player) => player.rating), { width: 1.2 }),
    mode: isExploiter ? "markers" : "lines+markers", // each exploiter has another target, so they show no trend
    marker: { symbol: isExploiter ? "diamond" : "circle", size: each((player) => (player.in_pool ? 6 : 4) + (isExploiter ? 2 : 0)), opacity: 1, color: each((player) => (player.in_pool ? colour : card)), line: { color: colour, width: 1 } },
    error_y: { array: each((player) => player.rating_error), color: `${colour}66`, thickness: 1, width: 0 },
    hovertext: each((player) => [plain(player.name), plain(label), describe(player), player.is_best && "the best", !player.in_pool && "has left the pool"].filter(Boolean).join("<br>")),
    hoverinfo: "text",
    hoverlabel: { bgcolor: colour },
    meta: "curve",
  };
}

const describe = (player) => `rated ${rating(player.rating)} ± ${rating(player.rating_error)} in ${number(player.matches)} matches`;

// Labels of anchors with close ratings stand side by side.
function anchorLabels(anchors, pixelsPerPoint) {
  const rows = [];
  for (const anchor of anchors) {
    const row = rows.at(-1);
    if (row && (anchor.rating - row[0].rating) * pixelsPerPoint < LABEL_PIXELS) row.push(anchor);
    else rows.push([anchor]);
  }
  return rows.map((row) => ({
    text: row.map((anchor) => `${plain(anchorName(anchor))} ${rating(anchor.rating)}`).join(" · "),
    hovertext: row.map((anchor) => `${plain(anchor.name)}: ${describe(anchor)}`).join("<br>"),
    xref: "paper",
    x: 1,
    xanchor: "right",
    y: row[0].rating,
    yanchor: "top",
    showarrow: false,
  }));
}
