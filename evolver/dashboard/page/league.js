// The panel of a run with self-play: each policy's ratings, and the payoff matrix.

import { showEmpty } from "./charts.js";
import { hasEnded, hasLeague } from "./data.js";
import { byId, element, fill } from "./elements.js";
import { pairingsOf, showPayoffs } from "./payoffs.js";
import { showRatings } from "./ratings.js";

export function showLeague(run, { runs, theme }) {
  const [panel, choice] = [byId("league"), byId("pairing")];
  const { league, entry } = run;
  panel.hidden = !hasLeague(run);
  if (panel.hidden) return;

  const pairings = pairingsOf(league);
  const wanted = choice.value;
  fill(choice, ...pairings.map(({ title }) => element("option", "", title)));
  const pairing = pairings.find(({ title }) => title === wanted) ?? pairings[0];
  choice.selectedIndex = pairings.indexOf(pairing);
  choice.hidden = pairings.length < 2;

  const withFormer = byId("former").checked;
  const signature = JSON.stringify([entry.path, league, entry.member_labels, hasEnded(entry.run), runs.length, pairing?.title, withFormer, theme, panel.clientWidth]);
  if (panel.drawn === signature) return;
  panel.drawn = signature;

  const byPolicy = Map.groupBy(league.players, (player) => player.policy);
  const policies = [...byPolicy.keys()].filter((policy) => byPolicy.get(policy).some((player) => player.kind !== "anchor"));
  const titles = policies.length > 1 ? policies.map((policy) => `Ratings of ${policy}`) : ["Ratings"];
  const charts = ratingCharts(titles);
  policies.forEach((policy, index) => showRatings(charts[index], byPolicy.get(policy), run, runs.length > 1));
  if (!policies.length) showEmpty(charts[0], hasEnded(entry.run) ? "No snapshot was rated." : "No snapshot has been rated yet.");
  byId("ratings-legend").hidden = !policies.length;
  byId("exploiter-key").hidden = !league.players.some((player) => player.kind === "exploiter");
  showPayoffs(byId("payoffs"), run, pairing, withFormer, theme);
}

// The charts are kept while their titles are, so that a zoom survives a refresh.
function ratingCharts(titles) {
  const parent = byId("ratings");
  if (parent.dataset.titles !== JSON.stringify(titles)) {
    parent.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    parent.replaceChildren(...titles.map((title) => element("figure", "", element("h3", "", title), element("div", "chart"))));
    parent.dataset.titles = JSON.stringify(titles);
    byId("league").style.setProperty("--charts", Math.min(titles.length, 2));
  }
  return parent.querySelectorAll(".chart");
}
