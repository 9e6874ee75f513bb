import numpy as np
import pytest
from gymnasium import spaces
from offline import random_ticks, toy_config

from actor.environments import open_environment
from actor.environments.gymnasium.spaces import describe
from actor.evaluation.episodes import Evaluation
from common.data.spaces import ActionTranslator
from common.errors import InputError, RunError
from common.policy.noise import Noise, random_actions

VECTOR = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([0, -10, 3]), np.float32([5, -2, 3])),
        spaces.Box(-0.1, 0.7, (2, 3), np.float64),
        spaces.Box(-0.3, 0.1, ()),
        spaces.Discrete(2, start=10),
        spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[-1, 0], [5, 2]]),
        spaces.MultiBinary([2, 2]),
        spaces.Tuple([spaces.Discrete(3), spaces.Dict(z=VECTOR, a=spaces.MultiBinary(2)), spaces.Box(2, 3, (1,))]),
    ],
    ids=str,
)
def test_every_action_is_legal_even_at_the_edges(space):
    spec = describe(VECTOR, space)
    actions = random_actions(spec, Noise(spec, np.random.default_rng(0)).draw(50), None)
    if spec.continuous:
        actions["continuous"][:2] = [[-1], [1]]
    translated = ActionTranslator(spec.action)(actions)
    assert all(space.contains(action) for action in translated)
    if isinstance(space, spaces.Box):
        np.testing.assert_allclose(translated[:2], [space.low, space.high], rtol=1e-6)


@pytest.mark.parametrize(
    ("toy", "overrides", "message"),
    [
        ("Unbounded", {}, r"action\['thrust'\] has an infinite high bound at index 1"),
        ("Wordy", {}, r"observation\['inner'\]\[1\] is Sequence.*{inner/1: ignore}"),
        ("Raech", {}, "did you mean 'Reach-v0'"),
        ("Reach", {"env__kwargs": {"speed": 2}}, "cannot make .*speed"),
        ("Reach", {"env__wrappers": ["FlatenObservation"]}, "did you mean 'FlattenObservation'"),
        ("Reach", {"env__id": "absent:Reach-v0"}, "no module 'absent'"),
        ("Reach", {"env__id": "actor:Reach-v0"}, "'actor' clashes"),
        ("Unbounded", {"env__subprocess": True}, "infinite high bound"),
    ],
)
def test_what_cannot_work_is_refused_by_name(toy, overrides, message):
    with pytest.raises(InputError, match=message):
        random_ticks(toy, 0, **overrides)


def test_the_order_of_a_dicts_keys_does_not_matter():
    parts = [("b", VECTOR), ("a", spaces.Discrete(2))]
    assert describe(spaces.Dict(parts), spaces.Dict(parts)) == describe(
        spaces.Dict(parts[::-1]), spaces.Dict(parts[::-1])
    )


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((84, 84, 3), "channels_last"),
        ((4, 84, 84), "channels_first"),
        ((4, 64, 48, 3), "channels_last"),
        ((84, 84), "grey"),
        ((128,), "vector"),
        ((2, 2, 3), "vector"),
    ],
)
def test_images_are_recognised(shape, layout):
    assert describe(spaces.Box(0, 255, shape, np.uint8), VECTOR).observation.layout == layout


def test_action_repeat_sums_rewards_and_the_step_limit_truncates():
    ticks = random_ticks("Constant", 3, copies=1, env__action_repeat=3, env__max_steps=7)
    assert [(tick.ended or tick.deciding).reward[0] for tick in ticks[1:]] == [3, 3, 1]
    assert [outcome[1:] for outcome in ticks[-1].outcomes] == [(False, 7, 3, None, {})]


def test_wrappers_and_reset_options_reach_the_environment():
    wrappers = ["FlattenObservation", {"name": "FrameStackObservation", "kwargs": {"stack_size": 4}}]
    config = toy_config("Reach", env__id="Pendulum-v1", env__wrappers=wrappers, env__reset_options={"y_init": 0.0})
    observation = open_environment(config.env, 2).reset(seed=0).deciding.observed["observation"]
    assert observation.shape == (2, 4, 3)
    assert not observation[..., 2].any()


def test_copies_and_seeds_share_no_stream():
    environment = open_environment(toy_config("Reach").env, 4)
    firsts = [environment.reset(seed).deciding.observed["observation"] for seed in (0, 1, 0)]
    assert len(np.unique(np.concatenate(firsts[:2]), axis=0)) == 8
    np.testing.assert_array_equal(firsts[0], firsts[2])


@pytest.mark.parametrize(
    ("fault", "named", "in_subprocess"),
    [
        ("raise", "ZeroDivisionError", False),
        ("nan", "observation holds nan", False),
        ("inf", "observation holds inf", False),
        ("1e300", "observation holds 1e+300", False),
        ("reward", "reward holds nan", False),
        ("nan", "observation holds nan", True),
        ("crash", "ended with status 3", True),
    ],
)
def test_a_fault_costs_only_its_episode(fault, named, in_subprocess):
    chance = 0.02 if fault == "crash" else 0.1
    ticks = random_ticks("Faulty", 300, env__kwargs={"fault": fault, "chance": chance}, env__subprocess=in_subprocess)
    lost, problems = [each for tick in ticks for each in tick.lost], [each for tick in ticks for each in tick.problems]
    assert len(lost) == len(problems) > 0
    assert all(named in problem for problem in problems)
    ended = [outcome.episode for tick in ticks for outcome in tick.outcomes]
    assert len({*ended, *lost}) == len(ended) + len(lost) > 3 * len(lost)
    rows = [part for tick in ticks for part in (tick.deciding, tick.ended) if part]
    assert all((abs(part.observed["observation"]) < 200).all() and np.isfinite(part.reward).all() for part in rows)


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_one_that_always_fails_ends_in_one_line_that_names_its_code(in_subprocess):
    with pytest.raises(RunError, match=r"^the environment keeps failing: .*the simulator broke .*toys.py, line \d+\)$"):
        random_ticks("Faulty", 10_000, env__kwargs={"fault": "raise"}, env__subprocess=in_subprocess)


class Idle:
    warm_up = False

    def run(self, inputs):
        return {"continuous": np.zeros((len(inputs["observation"]), 1), np.float32)}


def test_evaluation_plays_just_its_episodes_and_cuts_off_endless_ones():
    config = toy_config("Tagged", env__kwargs={"lengths": [10**9]})
    evaluation = Evaluation(open_environment(config.env, 3, fallback_limit=20), Idle(), config, episodes=7, seed=0)
    while not evaluation.done:
        tick = evaluation.advance()
    assert [outcome.length for outcome in evaluation.outcomes] == [20] * 7
    assert not len(tick.deciding.episodes)


def test_arrays_of_one_value_pass_for_scalars(monkeypatch):
    monkeypatch.setattr("toys.Offsets.observe", lambda self: np.array([self.shown]))
    monkeypatch.setattr("toys.Offsets.reward", lambda self, action: np.ones(1))
    tick = random_ticks("Offsets", 1, env__action_repeat=2)[-1]
    assert (tick.problems, tick.ended.reward.tolist()) == ([], [2, 2])
    assert set(tick.ended.observed["observation"]) <= {10, 11}
