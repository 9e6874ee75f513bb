// What the page knows of each run. It asks only for what has changed, and keeps the rest for when the server has gone.

const MOST_LINEAGE_RECORDS = 2000;
const NAMES_IN_A_REQUEST = 30;
const LEAGUE_SECONDS = 10;

export const hasEnded = (run) => ["solved", "finished", "interrupted", "failed"].includes(run.state);
export const hasLeague = ({ config }) => Boolean(config.self_play?.enabled);
// As Config.is_game decides it.
export const isGame = ({ config }) => config.env.kind === "pettingzoo" || hasLeague({ config }) || Object.keys(config.policies ?? {}).length > 0 || Boolean(config.algorithm.central_critic);
export const memberLabel = (entry, id) => entry.member_labels[id] ?? `member ${id}`;

// A game has a member for each policy and each exploiter even without evolution.
export function isPopulation(members) {
  const policies = members.filter((member) => !member.is_exploiter).map((member) => member.policy);
  return new Set(policies).size < policies.length;
}

export async function call(path, options = { signal: AbortSignal.timeout(15000) }) {
  const response = await fetch(`api/${path}`, options);
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.detail), { refused: true });
  return body;
}

export class Run {
  entry = null;
  status = null;
  config = null;
  lineage = [];
  league = { players: [], payoffs: [] };
  video = null;
  sizes = new Map(); // how many points each metric has, over all members
  #curves = new Map();
  #lineageRead = 0;
  #seriesAsOf = null;
  #configAsOf = null;
  #leagueAsOf = null;

  curves(name) {
    return this.#curves.get(name);
  }

  async readSeries() {
    const { run } = this.entry;
    const asOf = hasEnded(run) ? `${run.state} ${run.seconds}` : null;
    if (asOf === null || asOf !== this.#seriesAsOf) this.#takeSeries(await this.#call("series"));
    this.#seriesAsOf = asOf;
  }

  async readDetails() {
    const { run, number, video_time } = this.entry;
    const asOf = hasEnded(run) ? `${run.state} ${run.seconds}` : run.state; // a resume may change the limits
    const [status, config] = await Promise.all([this.#call("status"), asOf === this.#configAsOf ? this.config : this.#call("config")]);
    if (hasLeague({ config })) await this.#readLeague(status);
    Object.assign(this, { status, config, video: video_time && `api/video?run=${number}&saved=${video_time}` });
    this.#configAsOf = asOf;
    for (let page; status.members.length > 1 && (page = await this.#call("lineage", `skip=${this.#lineageRead}&limit=5000`)).length; ) {
      this.lineage = [...this.lineage, ...page].slice(-MOST_LINEAGE_RECORDS);
      this.#lineageRead += page.length;
    }
  }

  async readCurves(names) {
    const stale = [...new Set(names)].filter((name) => this.sizes.get(name) > pointsIn(this.curves(name) ?? []));
    while (stale.length) {
      const query = new URLSearchParams(stale.splice(0, NAMES_IN_A_REQUEST).map((name) => ["name", name]));
      this.#takeCurves(await this.#call("curves", query));
    }
  }

  takeFinalState({ entry, status, config, series, curves, lineage, league, video }) {
    Object.assign(this, { entry, status, config, lineage, league, video });
    this.#takeSeries(series);
    this.#takeCurves(curves);
  }

  // A league is large, so it is read when a rating moves, and now and then in case it was saved later than the status.
  async #readLeague({ run, members }) {
    const moment = hasEnded(run) ? run.seconds : Math.floor(performance.now() / 1000 / LEAGUE_SECONDS);
    const asOf = JSON.stringify([run.state, run.rating, members.map((member) => member.rating), moment]);
    if (asOf !== this.#leagueAsOf) this.league = await this.#call("league");
    this.#leagueAsOf = asOf;
  }

  #call(route, query = "") {
    return call(`${route}?run=${this.entry.number}&${query}`);
  }

  #takeSeries(series) {
    this.sizes = new Map();
    for (const { name, points } of series) this.sizes.set(name, points + (this.sizes.get(name) ?? 0));
  }

  #takeCurves(curves) {
    for (const [name, each] of Object.entries(curves)) this.#curves.set(name, each);
  }
}

export const pointsIn = (curves) => curves.reduce((sum, curve) => sum + curve.total, 0);
