"""Games in one process: who plays which agents, what the trained ones are told, and `covey match`."""

import json
from contextlib import closing
from functools import partial
from pathlib import Path

import games
import numpy as np
import pytest
import standin

import covey
from actor.games.arena import Arena
from actor.games.copies import GameCopies
from actor.games.lineups import usual_lineup
from actor.games.players import RandomPlayer
from common.config.consistency import config_warnings
from common.config.loading import load_config
from common.errors import InputError
from covey.games.report import Tally
from covey.local.inspection import inspect_game
from covey.probe import probing
from evolver.storage.planning import plan_run

EXAMPLES = Path(__file__).parents[2] / "examples"


def source(name, **sections):
    return {"env": {"kind": "pettingzoo", "id": name if "/" in name else f"games:{name}"}, **sections}


def agents(name, **sections):
    game = inspect_game(load_config(source(name, **sections)))
    return {policy: list(each.agents) for policy, each in game.policies.items()}


def episodes(name, ticks, policy=None, gamma=None, act=lambda rows: 0, **sections):
    """Gives the rewards of each episode that has ended, as the acting loop is told them."""
    config = load_config(source(name, **sections))
    with closing(GameCopies(config, config.env, 1, for_training=True)) as copies:
        game = copies.spec
        policy = policy or game.trained[0]
        others = {name: RandomPlayer(each.spec, np.random.default_rng(0)) for name, each in game.policies.items()}
        arena = Arena(copies, policy, partial(usual_lineup, game, others | {policy: None}), gamma=gamma)
        tick, rewards, ended = arena.reset(0, task=config.training_task()), {}, []
        for _ in range(ticks):
            rows = tick.deciding
            for number, reward in zip(rows.episodes, rows.reward, strict=True):
                rewards[number] = [*rewards[number], reward] if number in rewards else []
            tick = arena.step({"discrete": np.full((len(rows.episodes), 1), act(rows) if len(rows.episodes) else 0)})
            if tick.ended:
                ended += [[*rewards[n], r] for n, r in zip(tick.ended.episodes, tick.ended.reward, strict=True)]
    return ended


def test_agents_with_equal_spaces_share_a_policy_unless_the_config_parts_them():
    assert agents("Crew") == {"scout": ["scout_0", "scout_1"], "pilot": ["pilot_0"]}
    assert agents("Crew", policies={"lead": "scout_0"}) == {
        "lead": ["scout_0"],
        "scout": ["scout_1"],
        "pilot": ["pilot_0"],
    }


@pytest.mark.parametrize(
    ("name", "sections", "message"),
    [
        ("Crew", {"policies": {"all": "*"}}, "pilot_0 cannot share a policy with scout_0"),
        ("Crew", {"policies": {"a": "scuot_*"}}, "no agent matches 'scuot_\\*'"),
        ("Crew", {"policies": {"a": "scout_*", "b": "scout_1"}}, "scout_1 is in both a and b"),
        ("Duel", {"policies": {"player": {"player": "random"}}}, "nothing to train"),
        ("Duel", {"self_play": {"anchors": ["games:sharpe"]}}, "did you mean 'sharp'"),
        ("Duel", {"self_play": {"teams": {"all": "*"}}}, "needs trained agents in two teams"),
        ("Crew", {"policies": {"pilot": {"algorithm": {"name": "ddpg"}}}}, "policy pilot: ddpg takes only continuous"),
        ("Crew", {"deterministic": True}, "deterministic is for a run that trains one policy"),
        ("Duel", {"network": {"cnn": "board"}}, "board needs a grid"),
    ],
)
def test_a_config_that_does_not_fit_the_game_is_refused_with_the_cause(name, sections, message):
    with pytest.raises(InputError, match=message):
        agents(name, **sections)


def test_in_turns_a_step_lasts_until_the_agents_next_turn_and_the_loser_hears_of_its_loss():
    """Each takes the first free square, so the first player wins with its fourth move."""
    ended = episodes("classic/tictactoe-v3", 7, act=lambda rows: rows.observed["mask"][0].argmax())
    assert sorted(ended) == [[0, 0, -1], [0, 0, 0, 1]]


def test_a_central_critic_gives_an_agent_that_left_early_its_teams_later_reward():
    assert episodes("Relay", 4) == [[0], [1, 1, 1, 1]]
    central = episodes("Relay", 4, gamma=0.5, algorithm={"central_critic": True})
    assert sorted(central, key=len) == [[0.5 + 0.25 + 0.125], [1, 1, 1, 1]]


def test_an_agent_that_appears_plays_as_the_one_that_is_like_it():
    assert sorted(map(len, episodes("Latecomer", 4))) == [2, 4]


def test_only_a_game_that_hides_nothing_is_played_without_sampling():
    def samples(name):
        config = load_config(source(name, self_play=True))
        return inspect_game(config).samples(config)

    assert (samples("classic/tictactoe-v3"), samples("Duel")) == (False, True)


def test_each_policy_has_its_own_sections_and_keeps_them_over_a_resume():
    policies = {"scout": {"algorithm": {"sequence_length": 4}}, "pilot": {"algorithm": {"name": "dqn"}}}
    given = source("Crew", algorithm={"minibatch_size": 64}, policies=policies)
    plan_run(given, {}, Path("run")).write()
    policies["scout"]["algorithm"]["sequence_length"] = 2
    config = plan_run(given, {"algorithm.sequence_length": 16}, Path("run"), resume=True).config
    scout, pilot = (config.for_policy(name).algorithm for name in policies)
    assert (config.algorithm.batch_size, scout.batch_size, scout.minibatch_size, pilot.name) == (4, 32, 64, "dqn")
    with pytest.raises(InputError, match=r"the policy scout's network\.hidden"):
        plan_run(None, {"policies.scout.network.hidden": [8]}, Path("run"), resume=True)


@pytest.mark.parametrize(
    ("sections", "scheduled"),
    [
        ({}, ["algorithm.entropy_weight", "algorithm.learning_rate"]),
        ({"algorithm": {"ent_coef": 0.02}}, ["algorithm.learning_rate"]),
        ({"algorithm": {"name": "dqn"}}, []),
        ({"stop": {"rating": 300}}, []),
        ({"stop": {"env_steps": None}}, []),
        ({"self_play.enabled": "false"}, []),
    ],
)
def test_self_play_schedules_only_what_was_not_given(sections, scheduled):
    assert list(load_config(source("Duel", self_play=True, **sections)).schedules) == scheduled


@pytest.mark.parametrize("steps", [20_000, 2e4, "20000"])
def test_a_games_minibatch_does_not_depend_on_how_the_rollout_is_written(steps):
    assert load_config(source("Duel", algorithm={"rollout_steps": steps})).algorithm.minibatch_size == 512


def test_a_policy_takes_an_alias_and_a_later_player_replaces_its_training():
    given = source("Crew", policies={"pilot": {"agents": "pilot_*", "env": {"norm_reward": False}}})
    assert not load_config(given).for_policy("pilot").env.normalize_rewards
    pilot = load_config(given, {"policies.pilot.player": "random"}).policies["pilot"]
    assert (pilot.agents, pilot.player, pilot.own_sections) == (["pilot_*"], "random", {})


def test_a_policys_own_keys_get_their_warnings():
    policies = {"pilot": {"algorithm": {"entropy_weight": 0.5}}}
    config = load_config(source("Crew", policies=policies, schedules={"entropy_weight": {"from": 0.2, "to": 0.1}}))
    (warning,) = config_warnings(config)
    assert warning.startswith("policies.pilot: algorithm.entropy_weight (0.5) is not used")


def test_a_probe_tries_each_policy():
    report = probing.probe(load_config(source("Crew")), 200, None, False)
    assert [each["action_space"] for each in report["policies"].values()] == ["Discrete(2)", "Discrete(3)"]
    assert "pilot: one trained policy plays pilot_0" in probing.as_text(report)


def test_a_match_alternates_seats_and_is_seen_from_the_first_side():
    result = covey.match(games.blunt, "games:sharp", 20, game=source("Siege"))
    assert (result.losses, result.margin, result.score) == (20, -8, 0)
    assert {team: tally.matches for team, tally in result.teams.items()} == {"attacker": 10, "defender": 10}
    assert list(covey.match("random", "zero", 4, game=source("Siege"), team="defender").teams) == ["defender"]
    assert json.loads(result.model_dump_json())["score_interval"] == pytest.approx([0, 0.1611], abs=1e-4)


def test_the_interval_of_a_score_is_wilsons():
    assert Tally.of([1] * 81 + [-1] * 182).score_interval == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_match_that_the_environment_spoils_is_played_again_and_counted(capsys):
    result = covey.match(games.sharp, games.blunt, 40, game=source("Broken"))
    assert (result.wins, result.lost_matches > 0) == (40, True)
    assert "reward holds nan" in capsys.readouterr().err


def test_the_perfect_player_of_the_example_always_wins_from_the_first_seat_and_is_filmed():
    result = covey.match("perfect", "perfect", 10, game=EXAMPLES / "nim.yaml", video="nim.gif")
    assert [tally.wins for tally in result.teams.values()] == [5, 0]
    assert Path("nim.gif").read_bytes().startswith(b"GIF")


def test_each_pitch_of_a_unity_scene_is_a_match_of_its_own():
    scene = {"env": {"kind": "unity", "path": str(standin.build("builds")), "scene": "Penalties"}, "self_play": True}

    def runs_away(observation):
        ball, keeper, _ = observation[0]
        return np.array([np.sign(ball - keeper)])

    result = covey.match(runs_away, "random", 32, game=scene, team="Striker")
    assert (result.matches, list(result.teams)) == (32, ["team 0"])
    assert result.wins >= 26


@pytest.mark.parametrize(
    ("sides", "options", "message"),
    [
        (("random", "zero"), {}, "name the game's config with --game"),
        (("random", "zero"), {"game": "pendulum"}, "has one agent"),
        (("nowhere", "random"), {}, "nowhere is not a run directory"),
        ((lambda _: 7, "random"), {"game": source("Duel")}, "gave a bad action"),
        (("zero", "random"), {"game": source("Duel"), "video": "a.gif"}, "cannot be rendered"),
        (("zero", "random"), {"game": source("Duel"), "team": "player_3"}, "no team 'player_3'"),
    ],
)
def test_a_match_that_cannot_be_played_is_refused_with_the_cause(sides, options, message):
    with pytest.raises(InputError, match=message):
        covey.match(*sides, **options)


def test_an_anchor_of_one_policy_plays_only_that_one():
    game = source("Siege", self_play=True, policies={"defender": {"anchors": {"keen": "games:sharp"}}})
    assert list(covey.match("keen", "zero", 2, game=game).teams) == ["defender"]


def test_a_role_that_both_teams_have_meets_only_itself():
    teams = {"red": ["scout_0", "pilot_0"], "blue": ["scout_1", "pilot_1"]}
    game = inspect_game(load_config(source("Crews", self_play={"teams": teams})))
    assert (game.rivals("scout"), game.rivals("pilot")) == (["scout"], ["pilot"])


def test_a_scripts_continuous_action_has_the_dtype_of_the_space():
    seen = []

    def watch(observation, env):
        seen.extend(env.actions)
        return np.array([0.5])

    covey.match(watch, watch, 2, game=source("Tug"))
    assert {action.dtype for action in seen} == {np.dtype("float32")}


def test_a_probe_tries_the_scripts_and_a_pettingzoo_id_needs_no_kind():
    config = load_config("classic/tictactoe-v3", {"self_play.anchors.wrong": "games:sharp"})
    with pytest.raises(InputError, match="the player games:sharp failed: AttributeError"):
        probing.probe(config, 10, None, False)
