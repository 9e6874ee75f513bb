"""A league in the HTTP API and on the page, from runs that were written without any training."""

import asyncio
import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
from harness import wait_for
from playwright.sync_api import expect
from test_dashboard import MARKUP, PHONE, browser, drawn, fits_its_window, page  # noqa: F401 (two are fixtures)
from written_runs import planned_run, written_run

from common.data.results import Results
from common.rpc.auth import Security
from common.rpc.server import listen
from common.runs.directory import RunDirectory
from evolver.dashboard import server
from evolver.dashboard.stored import open_directory
from evolver.reporting.status import MemberStatus
from evolver.storage.database import Database
from evolver.storage.state import LeaguePlayer, LeagueState, RunState, Score

ANCHOR = f"seeker:{MARKUP}"


def frozen(policy, member, steps, rating, kind="snapshot", **more):
    score = Score(checkpoint=steps, member=member, epoch=1, env_steps=steps, mean=0, standard_error=0, episodes=10)
    name = f"{policy}@{steps}"
    return LeaguePlayer(name=name, policy=policy, kind=kind, score=score, rating=rating, rating_error=20, **more)


def hide_and_seek():
    players = [
        LeaguePlayer(name="hider:random", policy="hider", kind="anchor"),
        LeaguePlayer(name=ANCHOR, policy="seeker", kind="anchor", rating=150),
        frozen("hider", 0, 1000, 100, in_pool=False),
        frozen("seeker", 1, 1000, 200),
        frozen("hider", 0, 2000, 300),
        frozen("hider", 2, 2500, 50, "exploiter"),
    ]
    payoffs = {
        "hider@1000": {"seeker@1000": Results(wins=1, losses=2)},
        "seeker@1000": {"hider@1000": Results(wins=4, draws=2), "hider:random": Results(wins=3)},
        "hider@2000": {ANCHOR: Results(wins=9), "seeker@1000": Results()},
    }
    best = {"hider": "hider@2000", "seeker": "seeker@1000"}
    return LeagueState(players={each.name: each for each in players}, payoffs=payoffs, best=best)


def league_run(path, league, members=(("hider", False), ("seeker", False), ("hider", True))):
    """A run that has ended with this league. Each member is given as its policy and whether it is an exploiter."""
    directory = planned_run(path, config={"env": {"kind": "pettingzoo", "id": "toys:Game"}, "self_play": True})
    with closing(Database(directory.database)) as database:
        latest = {each.score.member: each.rating for each in league.players.values() if each.score}
        for each in league.players.values():
            if score := each.score:
                values = {"league/rating": each.rating, "eval/return_mean": 0}
                database.add_points(values, score.member, score.env_steps, 1)
        state = RunState(league=league)
        database.save(state)
        with open_directory(directory) as source:
            status = source.status()
        status.run.state = "solved"
        unknown = dict.fromkeys(("learner", "eval_return", "train_return"))
        rest = unknown | dict.fromkeys(("env_steps", "epoch", "updates", "actors"), 0) | {"hyperparameters": {}}
        status.members = [
            MemberStatus(id=n, policy=policy, is_exploiter=exploits, rating=latest.get(n), state="training", **rest)
            for n, (policy, exploits) in enumerate(members)
        ]
        database.put_document("status", status)
        database.save(state)
    return directory.path


@contextmanager
def served(*paths):
    """Serves runs from a thread, since Playwright has an event loop on this one, and gives their address."""
    listener, done = listen("127.0.0.1", 0), threading.Event()

    async def serve():
        with ExitStack() as cleanup:
            first, *others = (cleanup.enter_context(open_directory(RunDirectory(path))) for path in paths)
            async with server.serving(first, listener, Security(), others):
                await asyncio.to_thread(done.wait)

    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=lambda: asyncio.run(serve()))
    thread.start()
    try:
        yield url
    finally:
        done.set()
        thread.join()


def test_the_api_gives_ratings_and_counts_each_match_once():
    members = [("hider", False), ("seeker", False), ("hider", True), ("seeker", False)]
    runs = league_run("game", hide_and_seek(), members), written_run("alone", [1])
    with served(*runs) as url, httpx.Client(base_url=url, timeout=60) as http:
        league = http.get("/api/league").json()
        assert [tuple(each.values()) for each in league["payoffs"]] == [
            ("seeker@1000", "hider@1000", 6, 2, 1, 0.75),
            ("seeker@1000", "hider:random", 3, 0, 0, 0.875),
            ("hider@2000", ANCHOR, 9, 0, 0, 0.95),
        ]
        fields = ("member", "env_steps", "rating", "rating_error", "matches", "in_pool", "is_best")
        assert [tuple(each[field] for field in fields) for each in league["players"][1:4]] == [
            (None, None, 150, 0, 9, True, False),
            (0, 1000, 100, 20, 9, False, False),
            (1, 1000, 200, 20, 12, True, True),
        ]
        labels = [list(each["member_labels"].values()) for each in http.get("/api/runs").json()]
        assert labels == [["hider", "seeker (member 1)", "hider exploiter", "seeker (member 3)"], []]
        samples = set(http.get("/metrics").text.splitlines())
        assert {"covey_rating 200.0", 'covey_member_rating{member="0"} 300.0'} <= samples
        assert http.get("/api/league?run=1").json() == {"players": [], "payoffs": []}
        assert "rating" not in http.get("/metrics?run=1").text


def test_the_page_shows_a_league_only_for_self_play(page):  # noqa: F811
    with served(league_run("game", hide_and_seek()), written_run("alone", [1])) as url:
        page.goto(url)
        expect(page.locator("#figures")).to_contain_text("Best rating200of seeker, the lowest")
        expect(page.locator("#members td:first-child")).to_have_text(["0 · hider", "1 · seeker", "2 · hider exploiter"])
        expect(page.locator("#ratings h3")).to_have_text(["Ratings of hider", "Ratings of seeker"])
        curves = [(each["name"], each["x"], each["y"]) for each in drawn(page, "#ratings figure:first-child .chart")]
        assert curves == [("hider", [1000, 2000], [100, 300]), ("hider exploiter", [2500], [50])]
        assert [each["name"] for each in drawn(page, "#returns")][:2] == ["game, hider", "game, seeker"]
        expect(page.locator("#ratings .annotation-text")).to_have_text(["random 0", f"{MARKUP[:15]}… 150"])
        expect(page.locator("#evolution")).to_be_hidden()
        expect(page.locator("#video")).to_contain_text("To record a game")

        assert drawn(page, "#payoffs .chart", "payoffs")[0]["z"] == [[None, 0.125], [0.95, None], [None, None]]
        page.check("#former")
        assert drawn(page, "#payoffs .chart", "payoffs")[0]["z"][1] == [None, 0.25]
        cells = page.locator("#payoffs .nsewdrag")
        box = cells.bounding_box()
        cells.hover(position={"x": box["width"] / 4, "y": box["height"] * 5 / 8})
        expect(page.locator("#payoffs .hovertext")).to_contain_text(f"{ANCHOR}score 0.95won 9, drew 0, lost 0")
        page.set_viewport_size(PHONE)
        wait_for(lambda: fits_its_window(page))

        page.locator("#runs button").last.click()
        expect(page.locator("#figures")).to_contain_text("Best return")
        expect(page.locator("#league")).to_be_hidden()
