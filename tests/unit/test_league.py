"""The league's rules, and the evolver's decisions in a game, with made-up processes and results."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from stage import Stage, checkpoint

from actor.games import roster
from common.config.loading import load_config
from common.data.results import Results
from common.policy.exported import Version
from common.policy.sessions import ONE_THREAD
from common.rpc.handlers import RefusalError
from common.runs.checkpoint import add_to_description
from common.runs.policy_checkpoints import find_policy
from common.v1 import evolver_pb2 as pb
from covey.local.inspection import inspect_game
from evolver.league.choices import training_weights
from evolver.league.ratings import fit_ratings
from evolver.reporting import status
from evolver.storage.rebuilding import origin_of


class GameStage(Stage):
    """Each checkpoint has weights of its own, and a strength that decides its matches."""

    def __init__(self, name, overrides, **counts):
        self.strengths = {}
        source = {"env": {"kind": "pettingzoo", "id": f"games:{name}"}, "evaluation": {"every_steps": 100}}
        super().__init__({"checkpoint.keep": 1} | overrides, source, **counts)

    def join(self, role, revision=4):
        super().join(role, revision, declare=False)
        self.gauges["replay-0"] = {"table_room": 8}
        if role == "actor":
            game = inspect_game(self.plan.config)
            self.run.declare_spec(self.live("actor")[-1], game.policies[game.trained[0]].spec, game=game)

    def upload(self, work):
        run, saved = self.run, checkpoint()
        saved = replace(
            saved, description=saved.description.model_copy(update={"config": self.plan.config, "member": work.member})
        )
        variables = saved.policy.variables | {"mark": np.array(run.state.last_checkpoint)}
        path = self.plan.directory.checkpoints / "upload"
        path.write_bytes(replace(saved, policy=replace(saved.policy, variables=variables)).to_bytes())
        member = run.population.current_member(work.member, Version(work.epoch))
        add_to_description(path, origin_of(run.state, member, "run"))
        run.population.keep_checkpoint(path, member, Version(work.epoch), work.checkpoint_request)

    def play(self, strengths):
        """Trains, and answers each member's evaluation as a policy of this strength, by member, would."""
        self.train()
        for name in self.live("actor"):
            if (job := self.orders(name).actor.evaluation).id:
                own = self.strengths[job.checkpoint] = strengths[self.run.checkpoints.saved[job.checkpoint].member]
                result = pb.EvaluationResult(job=job.id, episodes=pb.Episodes(returns=[0], lengths=[1]))
                for opponent in job.players.opponents:
                    score = self.league.players[opponent.name].score
                    wins = round(100 / (1 + 10 ** (((self.strengths[score.checkpoint] if score else 0) - own) / 400)))
                    result.results.append(Results(wins=wins, losses=100 - wins).to_message(opponent.name))
                self.say(name, evaluation=result)
        self.wait()

    @property
    def league(self):
        return self.run.state.league

    def pool(self, kind="snapshot"):
        return [each for each in self.league.players.values() if each.in_pool and each.kind == kind]

    def offered(self, actor="actor-0"):
        return {each.name: each.weight for each in self.orders(actor).actor.players.opponents}


def test_ratings_recover_the_strengths_behind_the_results():
    truth = {"a": 0, "b": 200, "c": 650, "d": 500}
    shares = {(one, other): 1 / (1 + 10 ** ((truth[other] - truth[one]) / 400)) for one, other in ("ba", "cb", "dc")}
    payoffs = {one: {other: Results(wins=1e5 * it, losses=1e5 * (1 - it))} for (one, other), it in shares.items()}
    ratings = fit_ratings([*truth, "absent"], payoffs)
    assert {name: ratings[name].value - ratings["a"].value for name in truth} == pytest.approx(truth, abs=0.5)
    assert ratings["a"].error < 2 < 1000 < ratings["absent"].error


def test_a_player_that_never_loses_has_a_finite_rating_and_large_pots_outweigh_small_ones():
    ratings = fit_ratings(
        "abc", {"b": {"a": Results(wins=50)}, "c": {"a": Results(wins=9, won_by=9, losses=1, lost_by=20)}}
    )
    assert ratings["c"].value < ratings["a"].value < ratings["b"].value < 1000


def test_hard_opponents_are_met_most_and_none_is_forgotten():
    recent = {"easy": Results(wins=1e6), "hard": Results(losses=1e6)}
    assert training_weights(["easy", "new", "hard"], recent) == pytest.approx([0.1 / 3, 0.18 + 0.1 / 3, 0.72 + 0.1 / 3])


def test_the_pool_and_its_disk_are_bounded_with_recent_and_spread_snapshots():
    stage = GameStage("Duel", {"self_play.keep": 6})
    for number in range(30):
        stage.play([20 * number])
    steps = [each.score.env_steps for each in stage.pool()]
    assert (steps[0], steps[3:]) == (100, [2800, 2900, 3000])
    assert max(np.diff(steps)) <= 1500
    assert (len(stage.league.players), len(stage.plan.directory.saved_checkpoints())) == (1 + 6 + 12, 7)
    assert stage.league.rating == pytest.approx(580, abs=25)


def test_the_best_is_the_newest_unless_an_older_is_clearly_better():
    stage = GameStage("Duel", {"self_play.keep": 2})
    for strength, best in [(300, 100), (290, 200), (0, 200), (50, 200), (400, 500)]:
        stage.play([strength])
        assert stage.run.state.best.env_steps == best
        assert find_policy("run").samefile(stage.run.checkpoints.path(stage.run.state.best.checkpoint))


def test_training_results_move_the_weights_and_outlast_the_evolver():
    stage = GameStage("Duel", {"self_play": True})
    stage.play([100])
    assert stage.offered() == {"latest": 0.5, "random": 0.25, "player@100": 0.25}
    stage.say("actor-0", policy="player", results=[Results(wins=500).to_message("random")])
    stage.wait(3)
    before = stage.offered(), stage.league.model_dump()
    assert before[0]["random"] == pytest.approx(0.025, abs=1e-3)
    stage.resume()
    assert (stage.offered(), stage.league.model_dump()) == before


def test_a_snapshot_whose_file_is_damaged_leaves_the_pool():
    stage = GameStage("Duel", {"self_play": True})
    for strength in (100, 200, 300):
        stage.play([strength])
    stage.run.checkpoints.path(stage.pool()[0].score.checkpoint).write_bytes(b"rubbish")
    stage.resume()
    assert list(stage.offered()) == ["latest", "random", "player@200", "player@300"]
    assert "player@100 leaves the pool" in stage.events()


def test_in_an_asymmetric_game_each_side_meets_the_others_pool_and_has_its_own_best():
    stage = GameStage("Siege", {"self_play": True, "stop.rating": 250}, learners=2, actors=2)
    stage.play([100, 300])
    stage.play([200, 50])
    work = next(it for name in stage.live("actor") if (it := stage.orders(name).actor).policy == "attacker")
    assert {each.policy for each in work.players.opponents} == {"defender"}
    assert work.players.opponents[0].learner.id == stage.run.state.learner_of(stage.run.state.members[1]).id
    assert stage.league.best == {"attacker": "attacker@400", "defender": "defender@200"}
    assert find_policy("run", policy="Defender").samefile(
        stage.run.checkpoints.path(stage.run.state.best.partners["defender"])
    )
    assert stage.run.outcome is None
    stage.play([400, 50])
    assert stage.run.outcome == "solved"


def test_evolution_selects_by_rating_within_each_policy():
    pbt = {"method": "pbt", "population": 2, "scores": 1, "search": {"clip": {"uniform": [0.1, 0.3]}}}
    stage = GameStage("Siege", {"self_play": True, "evolution": pbt}, learners=4, actors=4)
    assert [member.policy for member in stage.run.state.members] == ["attacker", "defender"] * 2
    stage.play([0, 600, 300, 400])
    assert sorted(stage.lineage()[4:]) == [(0, "replaced", [2]), (3, "replaced", [1])]


def test_an_exploiter_meets_only_the_latest_policy_joins_the_pool_and_starts_afresh():
    stage = GameStage("Duel", {"self_play.exploiters": 1}, learners=2, actors=2)
    stage.play([100, 0])
    actor = next(name for name in stage.live("actor") if stage.orders(name).actor.member == 1)
    assert (stage.offered(actor), stage.pool("exploiter")) == ({"latest of member 0": 1}, [])
    stage.play([100, 500])
    assert [each.name for each in stage.pool("exploiter")] == ["player exploiter@400"]
    assert (stage.lineage()[2:], stage.run.state.members[1].start) == ([(1, "replaced", [])], None)
    assert stage.run.state.best.member == 0


def test_without_a_league_the_best_is_the_set_that_played_best_together():
    stage = GameStage("Crew", {}, learners=2, actors=2)
    for returns in ({"scout": 3, "pilot": 3}, {"scout": 4, "pilot": 1}):
        stage.train()
        stage.score({0: returns["scout"], 1: returns["pilot"]}, policy_returns=returns)
    stage.train()
    assert (stage.run.summary().eval_return, stage.run.summary().policies["pilot"].eval_return) == (3, 3)
    kept = {
        each.env_steps
        for each in stage.run.checkpoints.saved.values()
        for name in ("scout", "pilot")
        if find_policy("run", policy=name).samefile(each.path)
    }
    assert kept == {200}


def test_one_actor_takes_turns_and_a_missing_learner_is_named():
    stage = GameStage("Crew", {})
    assert status.describe(stage.run).run.waiting_for == ["learner"]
    stage.join("learner")
    stage.train()
    stage.wait(20)
    assert stage.orders("actor-0").actor.policy == "scout"  # since no episode has ended
    stage.say("actor-0", policy="scout", episodes=pb.Episodes(returns=[1], lengths=[4]))
    stage.wait(110)
    assert stage.orders("actor-0").actor.policy == "pilot"


def test_each_table_gets_an_actor_before_any_gets_a_second():
    shared = {"method": "pbt", "population": 2, "share_replay": True, "search": {"gamma": {"uniform": [0.9, 1]}}}
    overrides = {"algorithm.name": "dqn", "self_play.exploiters": 1, "evolution": shared}
    assert GameStage("Duel", overrides, learners=3, actors=2).teams() == {0: 1, 2: 1}


def test_the_best_does_not_follow_a_slow_decline():
    stage = GameStage("Duel", {"self_play.keep": 6})
    for strength in (300, *range(600, 300, -25)):
        stage.play([strength])
    assert stage.strengths[stage.run.state.best.checkpoint] >= 500


@pytest.mark.parametrize("change", ["another player", "a damaged partner"])
def test_a_best_that_can_no_longer_be_played_is_forgotten(change):
    stage = GameStage("Crew", {"policies": {"mate": {"agents": "scout_1", "player": "random"}}}, learners=2, actors=2)
    stage.train()
    stage.score({0: 3, 1: 3}, policy_returns={"scout": 3, "pilot": 3})
    stage.train()
    if change == "a damaged partner":
        stage.run.checkpoints.path(*stage.run.state.best.partners.values()).write_bytes(b"rubbish")
    stage.resume({"policies.mate.player": "zero"} if change == "another player" else {})
    assert (stage.run.state.best, stage.plan.directory.policy_links("best")) == (None, [])


def test_returns_that_cancel_get_a_warning_and_an_older_worker_is_refused():
    stage = GameStage("Duel", {})
    stage.say("actor-0", policy="player", episodes=pb.Episodes(returns=[1, -1], lengths=[4, 4]))
    stage.train()
    stage.score({0: 0})
    assert "start a run with self_play" in stage.events()
    with pytest.raises(RefusalError, match="older Covey"):
        stage.join("learner", revision=3)


def test_a_lost_state_is_rebuilt_with_each_policys_member():
    stage = GameStage("Siege", {"self_play": True}, learners=2, actors=2)
    stage.play([100, 100])
    stage.run.database.close()
    for path in (*Path("run").glob("run.sqlite*"), *stage.plan.directory.state_copies):
        path.unlink()
    state = type(stage.run)(stage.plan.directory, stage.plan.config, 0).state
    assert [(each.policy, each.table) for each in state.current_members()] == [("attacker", 0), ("defender", 1)]


def test_an_actor_holds_no_more_of_the_pool_than_its_limit(monkeypatch):
    policy = checkpoint().policy
    size = sum(array.nbytes for array in policy.variables.values())
    monkeypatch.setattr(roster, "MOST_POOL_BYTES", 3 * size)
    monkeypatch.setattr(roster, "PolicyFetch", lambda *_, **__: SimpleNamespace(policy=policy, cancel=lambda: None))
    config = load_config({"env": {"kind": "pettingzoo", "id": "games:Duel"}})
    held = roster.Roster(
        None, SimpleNamespace(welcome=SimpleNamespace(seed=0)), config, inspect_game(config), ONE_THREAD
    )
    pool = [
        pb.Player(policy="player", frozen={"digest": str(number), "candidates": 1}, weight=3**number)
        for number in range(6)
    ]
    held.want("training", [], pool)
    held.want("evaluation", pool[:2])
    for _ in pool:
        held.poll()
    assert [bool(held.get(each)) for each in pool] == [True, True, False, True, True, True]
    held.want("evaluation", [])
    assert [bool(held.get(each)) for each in pool] == [False, False, False, True, True, True]
