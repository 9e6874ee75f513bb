// The parts of the page that show the status.

import { hasEnded, hasLeague, isPopulation, memberLabel } from "./data.js";
import { byId, colourOf, duration, element, fill, number, rating, shortKey } from "./elements.js";

const ADVICE = {
  actors: "more actors would help",
  learner: "actors are waiting for it",
  replay: "batches arrive too slowly",
  link: "the network is too slow",
};
const STAGES = [
  ["actor", "Actors  →", "steps/s"],
  ["replay", "Replay  →", "samples/s"],
  ["learner", "Learners", "updates/s"],
];
const OUTCOMES = {
  solved: "The run has ended: it reached stop.return.",
  rated: "The run has ended: it reached stop.rating.",
  finished: "The run has ended: it reached its limit.",
  interrupted: "The run has ended: it was stopped, and can be resumed.",
  failed: "The run has failed",
};
const LIMITS = {
  env_steps: (done, limit) => `${number(done)} of ${number(limit)} steps`,
  updates: (done, limit) => `${number(done)} of ${number(limit)} updates`,
  seconds: (done, limit) => `${duration(done)} of ${duration(limit)}`,
};

export function showOutcome({ entry, status: { run }, config }, { connected, runs }) {
  const banner = byId("outcome");
  banner.hidden = !hasEnded(run) || (runs.length > 1 && run.state !== "failed");
  banner.className = run.state === "failed" ? "banner" : "banner quiet";
  if (banner.hidden) return;
  const lines = entry.error?.trim().split("\n") ?? [];
  const error = (lines.length > 3 ? [lines[0], lines.at(-1)] : lines).join("\n"); // a traceback ends with its cause
  const cause = run.state !== "failed" ? "" : error ? `: ${error.replace(/\.$/, "")}.` : ".";
  const path = /^[\w/.@%+=:,-]+$/.test(entry.path) ? entry.path : `'${entry.path.replaceAll("'", "'\\''")}'`;
  const again = connected ? [] : [" This is its final state. To open it again: ", element("code", "", `covey dashboard ${path}`)];
  const outcome = run.state === "solved" && hasLeague({ config }) ? "rated" : run.state;
  fill(banner, element("span", "", OUTCOMES[outcome] + cause, ...again));
}

export function showFigures({ status: { run, members }, config, league }, { connected }) {
  const moving = connected && run.state === "running";
  const waiting = run.waiting_for.length ? `waiting for: ${run.waiting_for.join(", ")}` : connected ? "nothing is training" : "";
  const generation = isPopulation(members) ? `, generation ${run.generation}` : "";
  const [evaluation] = connected ? run.evaluations : [];
  const latest = run.eval_return !== null ? `latest ${number(run.eval_return)}${generation}` : hasEnded(run) ? "never evaluated" : "no evaluation yet";
  const evaluating = evaluation && `evaluating: ${evaluation.episodes}/${evaluation.wanted}, step ${number(evaluation.steps)}`;
  const { lesson } = run;
  const whileItRuns = [
    ...(run.offline ? [] : [figure("Replay", run.replay_fill === null ? "–" : `${number(100 * run.replay_fill)}%`, run.replay_fill === null ? "no table is held" : "of its capacity")]),
    figure("Bottleneck", (moving && run.bottleneck) || "–", moving ? (ADVICE[run.bottleneck] ?? "measuring") : waiting),
  ];
  fill(
    byId("figures"),
    hasLeague({ config }) ? figure("Best rating", rating(run.rating), evaluating ?? aboutRating(run, league, generation)) : figure("Best return", number(run.best_return), evaluating ?? latest),
    ...(lesson ? [figure("Lesson", `${lesson.number} of ${lesson.lessons}`, lesson.name ?? `since step ${number(lesson.started)}`)] : []),
    ...(run.offline ? [] : [figure("Steps", number(run.env_steps), moving ? `${number(run.steps_per_second)} a second` : "in all")]),
    figure("Updates", number(run.updates), moving ? `${number(run.updates_per_second)} a second` : "in all"),
    figure("Time", duration(run.seconds), "of training"),
    ...(hasEnded(run) ? [] : whileItRuns),
  );
}

function aboutRating(run, { players }, generation) {
  if (run.rating === null) return hasEnded(run) ? "never rated" : "no rating yet";
  const best = players.filter((player) => player.is_best).sort((a, b) => a.rating - b.rating);
  return (best.length > 1 ? `of ${best[0].policy}, the lowest` : "random play is 0") + generation;
}

function figure(name, value, note) {
  return element("div", "figure", element("h3", "", name), element("strong", "", value), Object.assign(element("small", "", note || "\u00a0"), { title: note }));
}

export function showProgress({ status: { run }, config: { stop } }, { connected }) {
  const counter = (key) => (run.offline && key === "env_steps" ? "updates" : key);
  const share = (key) => run[counter(key)] / stop[key];
  const [nearest] = Object.keys(LIMITS).filter((key) => stop[key]).sort((a, b) => share(b) - share(a));
  const key = stop[run.progress_limit] ? run.progress_limit : nearest; // older runs did not store which it is
  const goal = ["return", "rating"].find((name) => typeof stop[name] === "number");
  const target = !goal || hasEnded(run) ? "" : `at a ${goal} of ${number(stop[goal])}`;
  const bar = byId("progress").querySelector("progress");
  const [done, left] = byId("progress").querySelectorAll("p");
  bar.hidden = !key;
  byId("progress").hidden = !key && hasEnded(run);
  if (!key) {
    fill(done, element("span", "", `No limit on steps, updates or time: the run ends ${target || "when it is stopped"}.`));
    return (left.textContent = "");
  }
  bar.value = Math.min(1, share(key));
  fill(done, element("span", "", `${Math.floor(100 * bar.value)}% of `, element("code", "", `stop.${key}`), ` · ${LIMITS[counter(key)](run[counter(key)], stop[key])}`));
  const time = connected && run.state === "running" && run.seconds_left !== null ? `at most ${duration(run.seconds_left)} left` : "";
  left.textContent = [time, target && `ends sooner ${target}`].filter(Boolean).join("; ");
}

export function showMembers({ entry, status: { run, members }, config }, { runs }) {
  const current = members.filter((member) => member.state !== "retired");
  if (!current.length) return fill(byId("members"), element("p", "empty", hasEnded(run) ? "No learner joined." : "No learner has joined yet."));
  const keys = [...new Set(current.flatMap((member) => Object.keys(member.hyperparameters)))]; // policies may differ in theirs
  const isRated = hasLeague({ config });
  const headings = ["Member", "State", ...(isRated ? ["Rating"] : []), "Evaluation", "Training", "Steps", "Updates", ...(hasEnded(run) ? [] : ["Actors"]), ...keys.map(shortKey)];
  const rows = current.map((member) => {
    const dot = element("span", "dot");
    dot.style.color = colourOf(runs.length > 1 ? entry.number : member.id); // as in its curves
    const isHealthy = member.state === "training" || (hasEnded(run) && member.state !== "diverged");
    const state = !isHealthy || run.state === "running" ? member.state : hasEnded(run) ? "ended" : run.state;
    const figures = [member.eval_return, member.train_return, member.env_steps, member.updates, ...(hasEnded(run) ? [] : [member.actors])];
    const cells = [...figures, ...keys.map((key) => member.hyperparameters[key])].map((value) => element("td", "", number(value)));
    const name = member.policy ? `${member.id} · ${member.policy}${member.is_exploiter ? " exploiter" : ""}` : `${member.id}`;
    return element("tr", "", element("td", "", dot, name), element("td", isHealthy ? "" : "bad", state), isRated && element("td", "", rating(member.rating)), ...cells);
  });
  fill(byId("members"), element("table", "", element("tr", "", ...headings.map((text) => element("th", "", text))), ...rows));
}

export function showTopology({ entry, status: { run, processes } }, { connected }) {
  const stages = byId("topology");
  if (!stages.children.length) stages.append(...STAGES.map(() => element("div", "stage")));
  STAGES.forEach(([role, title, unit], index) => {
    const shown = processes.filter((process) => process.role === role && (hasEnded(run) || !process.left));
    const cards = shown.slice(-100).map((process) => card(process, unit, run, entry, connected));
    const more = shown.length > cards.length ? [element("p", "faint", `and ${shown.length - cards.length} more`)] : [];
    fill(stages.children[index], element("h3", "", title), ...(cards.length ? cards : [element("p", "empty", hasEnded(run) ? "none" : "none yet")]), ...more);
  });
}

function card(process, unit, run, entry, connected) {
  const [tone, state] = process.left || hasEnded(run) ? ["faint", "ended"] : !connected ? ["faint", "unknown"] : process.alive ? ["good", `${number(process.rate)} ${unit}`] : ["bad", "silent"];
  const { gauges, counters } = process;
  const details = [
    process.member === null ? process.role === "learner" && "spare" : memberLabel(entry, process.member),
    process.policy_lag !== null && `lag ${Math.round(process.policy_lag)}`,
    gauges.capacity && !hasEnded(run) && `${number(gauges.rows)} held`,
    gauges.compiled && "compiled",
    counters.environment_failures && `${number(counters.environment_failures)} failures`,
  ];
  const name = element("span", "", element("span", `dot ${tone}`), process.id);
  const where = [process.host, details.filter(Boolean).join(" · ")].map((text) => element("span", "faint", text));
  return element("div", "process", element("div", "", name, element("span", tone === "bad" ? tone : "", state)), element("div", "", ...where));
}

export function showEvents({ status: { events } }) {
  const lines = events.toReversed().map((event) => {
    const time = element("time", "", new Date(1000 * event.time).toLocaleTimeString("en-GB"));
    const text = event.source === "evolver" ? event.text : `${event.source}: ${event.text}`;
    return element("li", event.level === "warning" ? "bad" : "", time, text);
  });
  fill(byId("events"), ...(lines.length ? lines : [element("li", "empty", "Nothing has happened yet.")]));
}
