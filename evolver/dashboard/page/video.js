// The video of the latest evaluation, or why there is none.

import { hasEnded, isGame, memberLabel } from "./data.js";
import { byId, element, fill, number } from "./elements.js";

const WATCH_MS = 8000; // evaluations may come faster than their videos can be watched
const FAILURE = "evaluations go on without a video: ";

let showing = { path: null, since: 0 };

export function showVideo({ entry, status, config, video }, { connected }) {
  const [picture, caption] = [byId("video").querySelector("img"), byId("video").querySelector("figcaption")];
  const failure = status.events.findLast((event) => event.text.startsWith(FAILURE) && event.time > entry.video_time)?.text.slice(FAILURE.length);
  picture.hidden = !video;
  if (!video) return fill(caption, element("p", "", ...whyNone(status.run, config, failure)));

  const mayChange = entry.path !== showing.path || hasEnded(status.run) || performance.now() > showing.since + WATCH_MS;
  if (picture.getAttribute("src") !== video && mayChange && (connected || video.startsWith("data:"))) {
    picture.src = video;
    showing = { path: entry.path, since: performance.now(), saved: new Date(1000 * entry.video_time) };
  }
  if (picture.getAttribute("src") === video) showing.origin = entry.video_origin; // it may be stored later than the file
  const { origin } = showing;
  const member = origin && status.members.length > 1 ? `${memberLabel(entry, origin.member)}'s` : "its";
  const step = origin ? ` at step ${number(origin.env_steps)}` : "";
  const saved = showing.saved?.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
  fill(caption, element("p", "", `The start of ${member} first episode${step}. Saved ${saved}.`), ...(failure ? [element("p", "bad", `Recording has since failed: ${failure}`)] : []));
}

function whyNone(run, config, failure) {
  const { evaluation } = config;
  if (isGame({ config })) return ["To record a game, run ", element("code", "", "covey eval"), " or ", element("code", "", "covey match"), " with ", element("code", "", "--video"), "."];
  if (!evaluation.video) return ["For a video of each evaluation, train with ", element("code", "", "--set evaluation.video=true"), " in an environment that can render frames."];
  if (failure) return [`There is no video: ${failure}`];
  if (!evaluation.episodes) return ["There is no video, since evaluation.episodes is 0."];
  return [hasEnded(run) ? "The run ended without a video." : "The first evaluation will bring a video."];
}
