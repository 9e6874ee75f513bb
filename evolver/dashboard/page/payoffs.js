// The payoff matrix, as a heat map of the players of one policy against those of its opponent.

import { plain, plot, showEmpty } from "./charts.js";
import { hasEnded } from "./data.js";
import { anchorName, number } from "./elements.js";

// The middle is grey, so that an even result is not taken for a pair that has not met.
const SCALES = { light: ["#c2500a", "#d5d8de", "#1d56c4"], dark: ["#f59a3e", "#454c59", "#5c9bff"] };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

// Each pair of policies whose players have met. In a symmetric game, a policy is paired with itself.
export function pairingsOf({ players, payoffs }) {
  const policies = [...new Set(players.map((player) => player.policy))];
  const places = new Map(players.map((player) => [player.name, policies.indexOf(player.policy)]));
  const met = new Set(payoffs.flatMap(({ player, opponent }) => [`${places.get(player)} ${places.get(opponent)}`, `${places.get(opponent)} ${places.get(player)}`]));
  return policies.flatMap((rows, i) => policies.filter((_, j) => j >= i && met.has(`${i} ${j}`)).map((columns) => ({ rows, columns, title: `${rows} against ${columns}` })));
}

export function showPayoffs(figure, { league, entry }, pairing, withFormer, theme) {
  const [chart, note] = [figure.querySelector(".chart"), figure.querySelector(".note")];
  note.hidden = !pairing;
  if (!pairing) return showEmpty(chart, hasEnded(entry.run) ? "No match was played." : "No match has been played yet.");

  const side = (policy) => league.players.filter((player) => player.policy === policy && (withFormer || player.in_pool)).sort((a, b) => (a.env_steps ?? -1) - (b.env_steps ?? -1));
  const [rows, columns] = [side(pairing.rows), side(pairing.columns)];
  const results = new Map(league.players.map((player) => [player.name, new Map()]));
  for (const each of league.payoffs) {
    results.get(each.opponent).set(each.player, { wins: each.losses, draws: each.draws, losses: each.wins, score: 1 - each.score });
    results.get(each.player).set(each.opponent, each);
  }
  const cells = (value) => rows.map((row) => columns.map((column) => (results.get(row.name).has(column.name) ? value(results.get(row.name).get(column.name), row, column) : null)));
  const heatMap = {
    type: "heatmap",
    z: cells(({ score }) => score),
    zmin: 0,
    zmax: 1,
    colorscale: SCALES[theme].map((colour, index) => [index / 2, colour]),
    colorbar: { thickness: 8, outlinewidth: 0, tickvals: [0, 0.5, 1], xpad: 4, ypad: 0 },
    hovertext: cells(({ wins, draws, losses, score }, row, column) => `${plain(row.name)}<br>against ${plain(column.name)}<br>score ${score.toFixed(2)}<br>won ${number(wins)}, drew ${number(draws)}, lost ${number(losses)}`),
    hoverinfo: "text",
    hoverongaps: false,
    ...(Math.max(rows.length, columns.length) <= 48 && { xgap: 1, ygap: 1 }),
    meta: "payoffs",
  };
  const titles = pairing.rows === pairing.columns ? ["player", "opponent"] : [pairing.rows, pairing.columns];
  const xaxis = { ...axisOf(columns, titles[1], chart.clientWidth - 130), tickangle: -90 };
  const yaxis = { ...axisOf(rows, titles[0], chart.clientHeight - 80), autorange: "reversed" };
  plot(chart, [heatMap], "", {}, [entry.path, pairing.title, withFormer].join(), { xaxis, yaxis });
}

// Players stand at whole numbers, since two may have the same label. As many are labelled as have room.
function axisOf(players, title, pixels) {
  const stride = Math.ceil((12 * players.length) / Math.max(pixels, 12));
  const tickvals = [...players.keys()].filter((index) => index % stride === 0);
  const ticktext = tickvals.map((index) => plain(labelOf(players[index])));
  return { tickvals, ticktext, title: { text: plain(title), standoff: 6 }, showgrid: false, zeroline: false, automargin: true, ticklabelstandoff: 4, tickfont: { size: 10 } };
}

function labelOf(player) {
  if (player.kind === "anchor") return anchorName(player);
  return (player.kind === "exploiter" ? "◆ " : "") + compact.format(player.env_steps).replace("K", "k");
}
