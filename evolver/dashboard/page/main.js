// Polls the API, and wires up the controls.

import { showCurves, showEvolution } from "./charts.js";
import { byId, element, fill } from "./elements.js";
import { hasEnded, showEvents, showFigures, showMembers, showTopology } from "./panels.js";

const POLL_MS = 2000;
const MOST_LINEAGE_RECORDS = 2000;

let [status, config, lastHeard, timer] = [null, null, null, null];
let [lineage, lineageRead] = [[], 0];

async function call(path, options = { signal: AbortSignal.timeout(8000) }) {
  const response = await fetch(`api/${path}`, options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail);
  return body;
}

const curves = (name) => (name ? call(`series/${encodeURIComponent(name)}?thin=true&limit=600`) : []);

async function readLineage() {
  for (let page; (page = await call(`lineage?skip=${lineageRead}&limit=5000`)).length; ) {
    [lineage, lineageRead] = [[...lineage, ...page].slice(-MOST_LINEAGE_RECORDS), lineageRead + page.length];
  }
}

function showMetricChoices(series) {
  const select = byId("metric");
  const chosen = select.dataset.chosen ?? "learner/critic_loss";
  const names = [...new Set(series.map((each) => each.name))];
  fill(select, ...names.map((name) => element("option", "", name)));
  if (names.includes(chosen)) select.value = chosen;
}

function showHeader({ run }) {
  document.title = `${run.name} · Covey`;
  byId("title").textContent = `${run.algorithm} on ${run.env} · ${run.name}`;
  const state = run.live || hasEnded(run) ? run.state : `last saved while ${run.state}`;
  showState(state, { running: "good", solved: "good", failed: "bad" }[state]);
  for (const id of ["pause", "checkpoint", "stop"]) byId(id).hidden = !run.live || !["waiting", "running", "paused"].includes(run.state);
  byId("pause").textContent = run.state === "paused" ? "Resume" : "Pause";
  byId("download").hidden = run.best_return === null;
}

function showState(text, tone = "") {
  Object.assign(byId("state"), { textContent: text, className: `pill ${tone}` });
}

function showConnection(error) {
  const since = lastHeard ? `What you see is from ${lastHeard.toLocaleTimeString("en-GB")}.` : "";
  Object.assign(byId("offline"), { hidden: !error, textContent: `The evolver does not answer. ${since} If its run has ended, open that with: covey dashboard RUN` });
  document.querySelector("main").classList.toggle("stale", Boolean(error));
  for (const id of ["pause", "checkpoint", "stop"]) byId(id).disabled = Boolean(error);
  if (error) showState("disconnected", "bad");
}

async function read() {
  const [latest, series] = await Promise.all([call("status"), call("series"), readLineage()]);
  [status, config] = [latest, config ?? (await call("config"))];
  showMetricChoices(series);
  return Promise.all([curves(byId("return-kind").value), curves(byId("metric").value)]);
}

async function refresh() {
  let returns, metrics;
  try {
    [returns, metrics] = await read();
  } catch (error) {
    return showConnection(error);
  }
  lastHeard = new Date();
  showConnection(null);
  for (const show of [showHeader, showFigures, showMembers, showTopology, showEvents]) show(status);
  const axis = byId("axis").value;
  showCurves("returns", returns, axis, `No ${byId("return-kind").selectedOptions[0].text} episode has ended yet.`);
  showCurves("metrics", metrics, axis, byId("metric").value || "Nothing has been recorded yet.");
  showEvolution(lineage, status, axis, config.evolution.search);
}

// One refresh at a time, so that answers never arrive out of order.
let refreshing = Promise.resolve();
function refreshNow() {
  clearTimeout(timer);
  refreshing = refreshing.then(refresh).catch(reportError).finally(() => {
    clearTimeout(timer);
    timer = setTimeout(refreshNow, POLL_MS);
  });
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

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = (document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = localStorage.theme;
  refreshNow();
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
byId("theme").onclick = switchTheme;
byId("pause").onclick = () => act(status.run.state === "paused" ? "resume" : "pause");
byId("checkpoint").onclick = () => act("checkpoint");
byId("stop").onclick = () => confirm("Save a checkpoint and end the run?") && act("stop");
byId("axis").onchange = byId("return-kind").onchange = refreshNow;
byId("metric").onchange = ({ target }) => {
  target.dataset.chosen = target.value;
  refreshNow();
};
refreshNow();
