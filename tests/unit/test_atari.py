"""Atari and MinAtar, as users name them. EnvPool is too large for the test extra, so its tests are often skipped."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest

from actor.environments import open_environment
from actor.environments.viewing import open_for_video
from common.config.environments import GymnasiumConfig
from common.policy.noise import Noise, random_actions

pytest.importorskip("ale_py")
needs_ale = pytest.mark.skipif(not hasattr(gymnasium.vector, "AutoresetMode"), reason="ALE needs Gymnasium 1.1")


def play(ticks, copies=2, episodes=None, limit=None, seed=1, **keys):
    with closing(open_environment(GymnasiumConfig(**keys), copies, limit)) as environment:
        noise = Noise(environment.spec, np.random.default_rng(0))
        played = [environment.reset(seed, episodes)]
        while len(played) <= ticks and (count := len(played[-1].deciding.episodes)):
            played.append(environment.step(random_actions(environment.spec, noise.draw(count), None)))
    return played


def check_whole_unclipped_game(env_id, **keys):
    ticks = play(5000, copies=1, episodes=1, limit=50, id=env_id, **keys)
    (outcome,) = ticks[-1].outcomes
    assert (outcome.terminated, outcome.metrics["lives"]) == (True, 0)
    assert max(tick.deciding.reward.max(initial=0) for tick in ticks) >= 5
    assert ticks[0].deciding.observed["observation"].shape == (1, 4, 84, 84)
    assert not any(tick.doubts for tick in ticks)


def check_truncation(env_id, **keys):
    """Each stack continues the one before it, the last one included, and each episode starts with a new game."""
    ticks = play(25, id=env_id, max_steps=10, **keys)
    latest = {}
    for rows in (rows for tick in ticks for rows in (tick.ended, tick.deciding) if rows):
        for episode, stack in zip(rows.episodes, rows.observed["observation"], strict=True):
            assert episode not in latest or (latest[episode][1:] == stack[:-1]).all()
            latest[episode] = stack
    assert [(each.length, each.terminated) for tick in ticks for each in tick.outcomes] == [(10, False)] * 4


@needs_ale
def test_ales_vector_form_plays_whole_games_with_unclipped_rewards():
    check_whole_unclipped_game("ALE/SpaceInvaders-v5", vector="always")


@needs_ale
@pytest.mark.parametrize("mode", ["NextStep", pytest.param("SameStep", marks=pytest.mark.long)])
def test_ales_vector_form_is_truncated(mode):
    check_truncation("ALE/Pong-v5", vector="always", kwargs={"autoreset_mode": mode})


@needs_ale
def test_ales_vector_form_is_filmed_and_says_what_changes_its_scores():
    env = GymnasiumConfig(id="ALE/Pong-v5", vector=True, kwargs={"reward_clipping": True, "episodic_life": True})
    with closing(open_for_video(env, None)) as environment:
        tick = environment.reset(0)
        assert (environment.render() == tick.deciding.observed["observation"][0, -1]).all()
    assert ["game's score" in tick.doubts[0], "whole games" in tick.doubts[1]] == [True, True]


@needs_ale
def test_an_atari_id_alone_is_the_task_that_gymnasium_makes():
    (tick,) = play(0, copies=1, id="ALE/Pong-v5", wrappers=[{"name": "ClipReward", "kwargs": {"max_reward": 1}}])
    assert tick.deciding.observed["observation"].shape == (1, 210, 160, 3)
    assert "under ClipReward" in tick.doubts[0]
    (tick,) = play(0, copies=1, id="ALE/Pong-v5")
    assert "copy by copy" in tick.notes[0]


def test_minatar_is_read_as_an_image_of_booleans():
    pytest.importorskip("minatar")
    ticks = play(40, id="MinAtar/Breakout-v1")
    assert ticks[0].deciding.observed["observation"].dtype == bool
    assert any(tick.outcomes for tick in ticks)


def test_envpool_plays_whole_games_is_truncated_and_follows_its_seed():
    pytest.importorskip("envpool")
    check_whole_unclipped_game("envpool:SpaceInvaders-v5")
    check_truncation("envpool:Pong-v5")
    starts = [play(0, seed=seed, id="envpool:CartPole-v1")[0].deciding.observed["observation"] for seed in (1, 2, 1)]
    assert (starts[0] == starts[2]).all()
    assert (starts[0] != starts[1]).all()
