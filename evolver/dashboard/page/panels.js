// The parts of the page that show the status.

import { byId, colourOf, duration, element, fill, number, shortKey } from "./elements.js";

const ADVICE = {
  actors: "more actors would help",
  learner: "actors are waiting for it",
  replay: "batches arrive too slowly",
};
const STAGES = [
  ["actor", "Actors  →", "steps/s"],
  ["replay", "Replay  →", "samples/s"],
  ["learner", "Learners", "updates/s"],
];

export const hasEnded = (run) => ["solved", "finished", "interrupted", "failed"].includes(run.state);

export function showFigures({ run, members }) {
  const moving = run.live && run.state === "running";
  const waiting = run.waiting_for.length ? `waiting for: ${run.waiting_for.join(", ")}` : "nothing is training";
  const left = moving && run.seconds_left !== null ? `at most ${duration(run.seconds_left)} left` : "of training";
  const generation = members.length > 1 ? `, generation ${run.generation}` : "";
  const [evaluation] = run.evaluations ?? [];
  const latest = run.eval_return === null ? "no evaluation yet" : `latest ${number(run.eval_return)}${generation}`;
  const evaluating = evaluation && `evaluating: ${evaluation.episodes} of ${evaluation.wanted}, ${number(evaluation.steps)} steps`;
  const { lesson } = run;
  fill(
    byId("figures"),
    figure("Best return", number(run.best_return), evaluating ?? latest),
    ...(lesson ? [figure("Lesson", `${lesson.number} of ${lesson.lessons}`, lesson.name ?? `since step ${number(lesson.started)}`, lesson.number / lesson.lessons)] : []),
    figure("Steps", number(run.env_steps), moving ? `${number(run.steps_per_second)} a second` : "", run.progress),
    figure("Updates", number(run.updates), moving ? `${number(run.updates_per_second)} a second` : ""),
    figure("Time", duration(run.seconds), left),
    figure("Replay", run.replay_fill === null ? "–" : `${number(100 * run.replay_fill)}%`, run.replay_fill === null ? "no table is held" : "of its capacity", run.replay_fill),
    figure("Bottleneck", (moving && run.bottleneck) || "–", moving ? (ADVICE[run.bottleneck] ?? "measuring") : waiting),
  );
}

function figure(name, value, note, share = null) {
  const level = element("div", "");
  level.style.width = `${100 * share}%`;
  const parts = [element("h3", "", name), element("strong", "", value), element("small", "", note || "\u00a0")];
  return element("div", "figure", ...parts, share !== null && element("div", "bar", level));
}

export function showMembers({ run, members }) {
  const current = members.filter((member) => member.state !== "retired");
  if (!current.length) return fill(byId("members"), element("p", "empty", "No learner has joined yet."));
  const keys = Object.keys(current[0].hyperparameters);
  const headings = ["Member", "State", "Evaluation", "Training", "Steps", "Updates", "Actors", ...keys.map(shortKey)];
  const rows = current.map((member) => {
    const dot = element("span", "dot");
    dot.style.color = colourOf(member.id);
    const state = member.state === "training" && run.state !== "running" ? run.state : member.state;
    const figures = [member.eval_return, member.train_return, member.env_steps, member.updates, member.actors];
    const cells = [...figures, ...keys.map((key) => member.hyperparameters[key])].map((value) => element("td", "", number(value)));
    return element("tr", "", element("td", "", dot, `${member.id}`), element("td", member.state === "training" ? "" : "bad", state), ...cells);
  });
  fill(byId("members"), element("table", "", element("tr", "", ...headings.map((text) => element("th", "", text))), ...rows));
}

export function showTopology({ run, processes }) {
  const stages = byId("topology");
  if (!stages.children.length) stages.append(...STAGES.map(() => element("div", "stage")));
  STAGES.forEach(([role, title, unit], index) => {
    const shown = processes.filter((process) => process.role === role && (hasEnded(run) || !process.left));
    const cards = shown.slice(-100).map((process) => card(process, unit, run));
    const more = shown.length > cards.length ? [element("p", "faint", `and ${shown.length - cards.length} more`)] : [];
    fill(stages.children[index], element("h3", "", title), ...(cards.length ? cards : [element("p", "empty", "none yet")]), ...more);
  });
}

function card(process, unit, run) {
  const [tone, state] = process.left || !run.live ? ["faint", "ended"] : process.alive ? ["good", `${number(process.rate)} ${unit}`] : ["bad", "silent"];
  const { gauges, counters } = process;
  const details = [
    process.member === null ? process.role === "learner" && "spare" : `member ${process.member}`,
    process.policy_lag !== null && `lag ${Math.round(process.policy_lag)}`,
    gauges.capacity && `${number(gauges.rows)} held`,
    gauges.compiled && "compiled",
    counters.environment_failures && `${number(counters.environment_failures)} failures`,
  ];
  const name = element("span", "", element("span", `dot ${tone}`), process.id);
  const where = [process.host, details.filter(Boolean).join(" · ")].map((text) => element("span", "faint", text));
  return element("div", "process", element("div", "", name, element("span", tone === "bad" ? tone : "", state)), element("div", "", ...where));
}

export function showEvents({ events }) {
  const lines = events.toReversed().map((event) => {
    const time = element("time", "", new Date(1000 * event.time).toLocaleTimeString("en-GB"));
    const text = event.source === "evolver" ? event.text : `${event.source}: ${event.text}`;
    return element("li", event.level === "warning" ? "bad" : "", time, text);
  });
  fill(byId("events"), ...(lines.length ? lines : [element("li", "empty", "Nothing has happened yet.")]));
}
