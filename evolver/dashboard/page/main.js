// Polls the API, draws what it has, and wires up the controls.

import { nameSteps } from "./charts.js";
import { namesToRead, showMetric } from "./curves.js";
import { call, hasEnded, Run } from "./data.js";
import { byId, markOverflow } from "./elements.js";
import { showEvolution } from "./evolution.js";
import { metricsOnScreen, showGrid, watchGrid } from "./grid.js";
import { showLeague } from "./league.js";
import { showEvents, showFigures, showMembers, showOutcome, showProgress, showTopology } from "./panels.js";
import { showLegends, showRuns, toneOf } from "./runs.js";
import { showVideo } from "./video.js";

const POLL_MS = 2000;
const CONTROLS = ["pause", "checkpoint", "stop"];
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

let runs = [];
let selected = null;
let wantedPath = null;
const hidden = new Set();
let problem = null; // why the server's last answer did not come
let lastHeard = null;
let farewell = null;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const theme = () => document.documentElement.dataset.theme ?? (darkScheme.matches ? "dark" : "light");

const currentView = () => ({
  runs,
  selected,
  hidden,
  connected: !problem,
  theme: theme(),
  axis: byId("axis").value,
  smoothing: byId("smoothing").valueAsNumber,
  log: byId("log").checked,
  spread: byId("spread").checked,
  filter: byId("filter").value,
});

async function read() {
  const entries = await call("runs");
  if (entries[0].run.live) farewell ??= awaitFarewell().finally(() => (farewell = null));
  // After a break, another run may answer at this address, so nothing is kept.
  const latest = entries.map((entry) => Object.assign((!problem && runs.find((run) => run.entry.path === entry.path)) || new Run(), { entry }));
  const chosen = latest.find((run) => run.entry.path === wantedPath) ?? latest[0];
  const view = currentView();
  const names = [byId("return-kind").value, ...metricsOnScreen()];
  const readCurves = async (run) => {
    await run.readSeries();
    await run.readCurves(names.flatMap((name) => namesToRead(name, run, view)));
  };
  await Promise.all([chosen.readDetails(), ...latest.filter((run) => !hidden.has(run.entry.path)).map(readCurves)]);
  [runs, selected] = [latest, chosen];
}

async function refresh() {
  try {
    await read();
    [problem, lastHeard] = [null, new Date()];
  } catch (error) {
    await Promise.race([farewell, sleep(1500)]); // the run may have ended, with its final state on the way
    problem = error;
  }
  draw();
}

// An evolver answers this when it exits. Unlike a timer, an open request is not slowed down in a hidden tab.
async function awaitFarewell() {
  let final = null;
  try {
    while (!(final = await call("farewell", { signal: AbortSignal.timeout(60000) })));
  } catch {
    return; // the next refresh meets the same failure, and shows it
  }
  const take = () => {
    selected = new Run();
    selected.takeFinalState(final);
    runs = [selected];
    problem = new Error("the evolver has exited");
    draw();
  };
  take();
  queue = queue.then(take); // again, since a refresh that is under way may bring an older answer
}

function draw() {
  showConnection();
  if (!selected) return;
  const view = currentView();
  nameSteps(runs);
  showHeader(selected, view);
  for (const show of [showOutcome, showFigures, showProgress, showMembers, showTopology, showEvents, showVideo, showEvolution, showLeague]) show(selected, view);
  for (const show of [showRuns, showLegends, showGrid]) show(view);
  markOverflow();
  const kind = byId("return-kind");
  const noEpisode = runs.every((run) => hasEnded(run.entry.run)) ? "was recorded" : "has ended yet";
  const empty = runs.every((run) => hidden.has(run.entry.path)) ? "No run is ticked." : `No ${kind.selectedOptions[0].text} episode ${noEpisode}.`;
  showMetric(byId("returns").parentElement, kind.value, view, empty);
  byId("smoothing-value").value = view.smoothing.toFixed(2);
}

const isLost = () => Boolean(problem) && !(selected && runs.every((run) => hasEnded(run === selected ? run.status.run : run.entry.run)));

function showConnection() {
  const cause = problem?.refused ? `The server refuses to answer: ${problem.message}.` : "The connection was lost, so the run may or may not be going on.";
  const since = lastHeard ? `What you see is from ${lastHeard.toLocaleTimeString("en-GB")}.` : "";
  Object.assign(byId("offline"), { hidden: !isLost(), textContent: `${cause} ${since} This page keeps trying.` });
  document.querySelector("main").classList.toggle("stale", isLost());
  for (const id of CONTROLS) byId(id).disabled = Boolean(problem);
  if (isLost()) showState("disconnected", "bad");
}

function showHeader({ entry, status: { run } }, { connected }) {
  document.title = `${runs.length > 1 ? `${runs.length} runs` : entry.label} · Covey`;
  byId("title").textContent = `${run.algorithm} on ${run.env} · ${entry.label}`;
  for (const name of document.querySelectorAll(".run-name")) name.textContent = runs.length > 1 ? ` · ${entry.label}` : "";
  if (!isLost()) showState(run.state, toneOf(run.state));
  for (const id of CONTROLS) byId(id).hidden = !run.live || !["waiting", "running", "paused"].includes(run.state);
  byId("pause").textContent = run.state === "paused" ? "Resume" : "Pause";
  Object.assign(byId("download"), { hidden: !connected || run.best_return === null, href: `api/policy?run=${entry.number}` });
  Object.assign(byId("config"), { hidden: !connected, href: `api/config?run=${entry.number}` });
}

function showState(text, tone) {
  Object.assign(byId("state"), { textContent: text, className: `pill ${tone}` });
}

// One refresh at a time, so that answers never arrive out of order, and at most one more waits.
let [queue, isQueued, timer] = [Promise.resolve(), false, null];
function refreshNow() {
  if (isQueued) return;
  isQueued = true;
  const start = () => {
    isQueued = false;
    return refresh();
  };
  queue = queue.then(start).catch(reportError).finally(() => {
    clearTimeout(timer);
    timer = setTimeout(refreshNow, POLL_MS);
  });
}

function drawAndRefresh() {
  draw();
  refreshNow();
}

async function act(action) {
  const notice = byId("notice");
  try {
    const answer = await call(action, { method: "POST" });
    Object.assign(notice, { hidden: action !== "checkpoint", textContent: Array.isArray(answer) ? `Saved ${answer.join(", ")}` : "" });
  } catch (error) {
    Object.assign(notice, { hidden: false, textContent: `Could not ${action}: ${error.message}` });
  }
  refreshNow();
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
darkScheme.onchange = window.onresize = draw;
byId("theme").onclick = () => {
  document.documentElement.dataset.theme = localStorage.theme = theme() === "dark" ? "light" : "dark";
  draw();
};
byId("pause").onclick = () => act(selected.status.run.state === "paused" ? "resume" : "pause");
byId("checkpoint").onclick = () => act("checkpoint");
byId("stop").onclick = () => confirm("Save a checkpoint and end the run?") && act("stop");
for (const id of ["return-kind", "spread"]) byId(id).onchange = drawAndRefresh;
for (const id of ["axis", "log", "smoothing", "filter", "pairing", "former"]) byId(id).oninput = draw;
byId("runs").onclick = ({ target }) => {
  if (target.matches("input")) target.checked ? hidden.delete(target.value) : hidden.add(target.value);
  else if (target.matches("button")) wantedPath = target.value;
  else return;
  if (problem) selected = runs.find((run) => run.entry.path === wantedPath && run.status) ?? selected;
  drawAndRefresh();
};
for (const box of document.querySelectorAll(".scroll")) box.onscroll = markOverflow;
watchGrid(drawAndRefresh);
refreshNow();
