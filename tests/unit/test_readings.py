"""How observations, masks and rewards are read, and that each kind is then learned."""

import re

import numpy as np
import pytest
import quirks
import torch
from gymnasium import spaces, wrappers
from harness import play
from offline import Offline, random_ticks, spec_of
from quirks import LEARNED

import covey
from actor.environments.gymnasium.normalizers import switch_off_normalizers
from actor.environments.gymnasium.readings import read_box
from actor.environments.gymnasium.spaces import describe
from common.config.algorithms import ALGORITHMS
from common.data.spec import EnvSpec
from common.errors import InputError
from common.policy.runtime import import_onnxruntime
from learner.export.deploy import load_deployed, to_onnx
from learner.export.graph import ActingStep
from learner.networks.inputs import Inputs
from learner.networks.rewards import RewardScaler

RANDOM = np.random.default_rng(0)
FIELDS = np.array([1, 500, 50_000])


def up_to(highest):
    return lambda shape: RANDOM.integers(highest + 1, size=shape)


def trained(toy, updates=150, **overrides):
    offline = Offline(f"quirks:{toy}", **overrides).collect(30)
    offline.train(updates, collecting=2)
    return offline


def exported(offline, **inputs):
    session = import_onnxruntime().InferenceSession(to_onnx(load_deployed(offline.member.checkpoint(), None, False)))
    return session.run(["action"], inputs)[0]


@pytest.mark.parametrize(
    ("box", "held", "expected"),
    [
        (spaces.Box(0, 255, (64, 48, 3), np.uint8), up_to(255), "64 x 48 with 3 channels, from 0"),
        (spaces.Box(0, 255, (3, 84, 84), np.uint8), np.zeros, "84 x 84 with 3 channels, each scaled"),
        (spaces.Box(0, 255, (20, 20, 3)), RANDOM.random, "20 x 20 with 3 channels, each scaled"),
        (spaces.Box(-np.inf, np.inf, (64, 64, 1)), RANDOM.random, "64 x 64 with 1 channel, each scaled"),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), up_to(10), "codes.* 7 x 7 with 3"),
        (spaces.Box(-1, 1, (6, 7), np.int8), np.zeros, "codes.* 6 x 7 with 1"),
        (spaces.Box(0, 9, (10, 10)), up_to(3), "codes.* 10 x 10 with 1"),
        (spaces.Box(0, 1, (8, 8, 111), bool), np.zeros, "image of 8 x 8 with 111 channels"),
        (spaces.Box(0, 1, (17, 6, 7)), up_to(1), "image of 6 x 7 with 17 channels"),
        (spaces.Box(0, np.ones((5, 6, 3)) * FIELDS, dtype=float), up_to(FIELDS), "a vector"),
        (spaces.Box(-np.inf, np.inf, (8, 30, 5)), RANDOM.random, "a vector"),
        (spaces.Box(0, 1, (5, 5)), np.zeros, "a vector"),
        (spaces.Box(0, 255, (128,), np.uint8), np.zeros, "a vector"),
    ],
)
def test_a_box_is_read_by_what_it_holds(box, held, expected):
    space = read_box("observation", box, held((4, *box.shape)), None)
    (reading,) = EnvSpec(observation=space, action=describe(box, spaces.Discrete(2)).action).readings()
    assert re.search(expected, reading), reading


@pytest.mark.parametrize(
    ("toy", "kwargs"),
    [
        ("Grid", {}),
        ("Grid", {"shape": [5, 5], "dtype": "int32", "high": 10**6, "floor": 1, "lit": 17}),  # 17 shares 1's place
        ("Grid", {"shape": [6, 6, 20], "floor": 0, "lit": 1}),
        ("Grid", {"shape": [6, 6, 1], "dtype": "float32", "floor": 0.001, "lit": 0.002}),
        ("Ledger", {}),
        ("Clock", {}),
    ],
    ids=["codes", "wide codes", "board", "dim picture", "table", "timestamp"],
)
def test_each_kind_of_grid_is_learned_and_exported(toy, kwargs):
    offline = trained(toy, env__kwargs=kwargs, algorithm__name="dqn", algorithm__gamma=0, algorithm__learning_rate=1e-3)
    assert offline.score(20) >= LEARNED
    env = getattr(quirks, toy)(**kwargs)
    observations, sides = zip(*((env.reset(seed=seed)[0], env.side) for seed in range(20)), strict=True)
    assert (exported(offline, observation=np.array(observations)) == sides).mean() >= 0.9


def test_floats_that_only_start_whole_are_no_codes_or_else_the_user_is_told():
    assert "a vector" in spec_of("quirks:Gauges").readings()[0]
    ticks = random_ticks("quirks:Gauges", 100, copies=1, env__kwargs={"whole_steps": 70})
    assert ["read as codes, but holds fractions" in each for tick in ticks for each in tick.doubts] == [True]


def test_codes_that_were_not_seen_at_first_stay_apart():
    inputs = Inputs(spec_of("quirks:Grid"), normalize=True)
    grids = torch.tensor([2, 18, 200], dtype=torch.uint8).view(3, 1, 1, 1).expand(3, 6, 6, 1)
    inputs.observe({"observation": grids})
    assert len(inputs({"observation": grids})["observation"].unique(dim=0)) == 3


def test_the_guess_can_be_overridden_and_does_not_set_actors_apart():
    guessed = spec_of("quirks:Grid")
    for choice, expected in {"vector": "a vector", "image": "an image", "codes": "codes"}.items():
        spec = spec_of("quirks:Grid", env__observations=choice)
        assert f"is read as {expected}" in spec.readings()[0]
        assert not guessed.differences(spec)
    assert guessed.differences(spec_of("quirks:Grid", env__kwargs={"shape": [6, 7, 1]}))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"lihgt": "vector"}, "did you mean 'observation/light'"),
        ({"light": "image"}, "2 to 4 dimensions"),
        ({"light": "codes"}, "fractions"),
    ],
)
def test_an_override_that_cannot_hold_is_refused(choices, message):
    with pytest.raises(InputError, match=message):
        spec_of("quirks:Labelled", env__observations=choices)


def test_text_is_left_out_with_a_word_and_a_part_can_be_ignored():
    (tick,) = random_ticks("quirks:Labelled", 0, env__observations={"noise": "ignore"})
    assert list(tick.deciding.observed) == ["observation/light"]
    assert tick.notes == ["observation/goal is text, so it is left out"]


def test_an_integer_box_of_actions_is_discrete():
    assert describe(quirks.Side.observation_space, spaces.Box(-1, np.array([1, 3]), dtype=int)).branches == (3, 5)


@pytest.mark.parametrize(
    ("toy", "wrapper", "source"),
    [
        ("DoorsInInfo", None, "info"),
        ("DoorsByMethod", None, "action_masks"),
        ("DoorsByProperty", None, "action_masks"),
        ("DoorsByMethod", "RecordEpisodeStatistics", "action_masks"),
        ("DoorsInObservation", None, ("action_mask",)),
        ("DoorsInObservation", "FlattenObservation", "unwrapped"),
        ("DoorsInObservation", {"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}, "unwrapped"),
    ],
)
def test_a_mask_is_obeyed_wherever_it_is(toy, wrapper, source):
    assert spec_of(f"quirks:{toy}", env__wrappers=wrapper).mask_from == source
    ticks = random_ticks(f"quirks:{toy}", 25, env__wrappers=wrapper)
    assert not any(tick.problems for tick in ticks)
    assert {mask.sum() for tick in ticks for mask in tick.deciding.observed["mask"]} == {2}
    assert not spec_of(f"quirks:{toy}", env__wrappers=wrapper, env__mask="none").masked


def test_a_mask_of_other_actions_than_the_policys_is_not_used_in_silence():
    (tick,) = random_ticks("quirks:DoorsByMethod", 0, env__wrappers="quirks:Reversed")
    assert "mask" not in tick.deciding.observed
    assert "Reversed changes the actions" in tick.doubts[0]


def test_a_policy_and_its_export_take_the_mask_from_the_observation():
    offline = trained("DoorsInObservation", algorithm__name="dqn", algorithm__gamma=0)
    assert play(covey.Policy(offline.member.checkpoint()), quirks.DoorsInObservation(), 10) >= LEARNED
    masks = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], np.int8)
    lights = np.full((2, 2), [0.8, 0.5], np.float32)
    assert exported(offline, **{"observation/light": lights, "observation/action_mask": masks}).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("toy", "name"), [("DoorsInInfo", r'info\["action_mask"\]'), ("DoorsByMethod", r"action_masks\(\)")]
)
def test_a_policy_that_is_not_given_its_mask_names_it(toy, name):
    policy = covey.Policy(Offline(f"quirks:{toy}").member.checkpoint())
    with pytest.warns(UserWarning, match=name):
        policy.act([0.5, 0.5])


@pytest.mark.parametrize(
    ("toy", "wrapped"),
    [
        ("Pressure", ["NormalizeObservation", "NormalizeReward"]),
        ("Pressure", ["quirks:OwnNormalizer", "quirks:OwnClip"]),
        ("Pressure", ["quirks:RunningRange"]),
        ("normalized_and_clipped", []),
    ],
)
def test_running_statistics_give_one_policy_in_training_evaluation_and_export(toy, wrapped):
    offline = trained(toy, env__wrappers=wrapped, network__normalize=False, algorithm__name="dqn", algorithm__gamma=0)
    assert LEARNED <= offline.score(20) <= quirks.STEPS
    assert exported(offline, observation=np.array([[930], [1070]], np.float32)).tolist() == [0, 1]


def test_only_wrappers_whose_statistics_move_are_switched_off_and_doubts_are_told():
    assert switch_off_normalizers(quirks.OwnNormalizer(quirks.Pressure(), moving=False)) == (False, [], [])
    assert switch_off_normalizers(quirks.Smoothed(quirks.Pressure())) == (False, [], [])
    squashed = wrappers.TransformObservation(wrappers.NormalizeObservation(quirks.Pressure()), np.tanh, None)
    assert "TransformObservation gets raw observations" in switch_off_normalizers(squashed).doubts[0]
    (tick,) = random_ticks("quirks:Pressure", 0, env__wrappers="NormalizeObservation", env__keep_normalizers=True)
    assert (abs(tick.deciding.observed["observation"]) < 10).all()


@pytest.mark.parametrize("name", [name for name, kind in ALGORITHMS.items() if not kind.only_imitates])
def test_the_size_of_rewards_changes_no_update(name):
    def weights(wage):
        continuous = ALGORITHMS[name].actions == "continuous"
        kwargs = {"wage": wage, "continuous": continuous}
        offline = Offline("quirks:Wages", algorithm__name=name, env__kwargs=kwargs, replay__sampler="uniform")
        offline.collect(30).train(3)
        return np.concatenate([each.ravel() for each in offline.member.checkpoint().trained_weights().values()])

    usual = weights(1)
    for wage in (1e-6, 1e6):
        assert np.abs(weights(wage) - usual).mean() < 1e-5


@pytest.mark.parametrize(
    ("name", "wages"),
    [
        ("sac", {"wage": 1e-6}),
        ("ppo", {"wage": 1e-6}),
        ("sac", {"wage": 1e6}),
        ("sac", {"wage": 1e3, "first_wage": 1e-4}),
    ],
)
def test_rewards_of_any_size_are_learned_after_others_or_none(name, wages):
    offline = trained("Wages", 250, algorithm__name=name, env__kwargs=wages | {"first_steps": 35})
    offline.config.env.kwargs["first_steps"] = 0
    assert offline.score(20) / wages["wage"] >= LEARNED


def test_actors_and_the_learner_give_priorities_in_the_environments_unit():
    offline = trained("Wages", 10, algorithm__name="apex_sac", env__kwargs={"wage": 1e-6})
    acting = ActingStep(offline.algorithm)
    values = acting.run(acting.dummy_inputs(50, RANDOM))["value"]
    for each in (values, offline.train(1).replay_updates["priority"]):
        assert 1e-8 < np.abs(each).mean() < 1e-4


def test_the_factor_leaves_usual_rewards_alone_and_only_ever_falls():
    scaler = RewardScaler()
    steps = [[0, 0], [1e-4, 0], [1e-9, 1e-9], [1e-3, 0], [50, 0], [0, 0]]
    factors = [(scaler.observe(torch.tensor(rewards)), float(scaler.factor))[1] for rewards in steps]
    assert factors == pytest.approx([1, 1e4, 1e4, 1e4, 0.1, 0.1])
    for usual in ([-16, -0.1], [1, 0], [-0.04, -0.04], [-100, 0.3, 0.5]):
        assert RewardScaler().observe(torch.tensor(usual)) == 1


def test_what_the_critics_have_learned_shrinks_with_the_factor():
    offline = trained("Wages", 20, algorithm__name="dqn")
    features, critics = torch.randn(5, 2), offline.algorithm.target_critics
    before = critics.per_choice(features)
    offline.engine.shrink_values(0.01)
    torch.testing.assert_close(critics.per_choice(features), before * 0.01)


@pytest.mark.parametrize(
    "key", [{"env__reward_scale": 2}, {"algorithm__temperature": 0.2}, {"env__normalize_rewards": False}]
)
def test_rewards_stay_as_they_are_if_a_key_is_in_their_unit(key):
    assert Offline("quirks:Wages", **key).algorithm.reward_scaler is None


def test_weights_from_a_run_that_did_not_scale_rewards_keep_their_unit():
    earlier = trained("Wages", 1, env__kwargs={"wage": 1e-4}, env__normalize_rewards=False)
    later = Offline("quirks:Wages", env__kwargs={"wage": 1e-4})
    later.member.restore(earlier.member.checkpoint(), weights_only=True)
    later.collect(30).train(1)
    assert later.algorithm.reward_scaler.factor == 1
