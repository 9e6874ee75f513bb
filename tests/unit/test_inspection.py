"""A loaded policy's batches, probabilities, values and Q-values."""

import math
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import quirks
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from offline import Offline
from test_deploy import disturbed
from toys import Constant

import covey
from common.errors import InputError
from common.policy.runtime import import_onnxruntime
from common.runs.checkpoint import Checkpoint
from common.runs.directory import find_checkpoint
from covey.policy import Policy
from learner.losses.returns import unscale
from learner.networks.heads import Action

STORED = Path(__file__).parents[1] / "stored/0.1"
EXAMPLES = Path(__file__).parents[2] / "examples"
PROBABILITIES_AND_VALUE = ("probabilities", "value")
VALUE_AND_Q = ("value", "q_values")
ALL = ("probabilities", "value", "q_values")
approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*minimum values are equal")


def made(toy, **overrides):
    """Gives the learner's networks, with weights that are not as initialised, and the policy saved from them."""
    offline = Offline(toy, **overrides)
    Path("saved.safetensors").write_bytes(disturbed(offline.member).to_bytes())
    return offline.algorithm.eval().requires_grad_(False), covey.load_policy("saved.safetensors")


def features_of(algorithm, policy, observations):
    leaves = policy.spec.observations.items()
    raw = {name: torch.tensor(np.array([leaf.pick(each) for each in observations])) for name, leaf in leaves}
    return algorithm.trunk.encode(algorithm.inputs(raw))


def starts(env_id, count=5, **kwargs):
    env = gymnasium.make(env_id, **kwargs)
    observations, infos = zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)
    return list(observations), [info.get("action_mask") for info in infos]


def stacked(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def assert_same(found, expected):
    if isinstance(expected, dict | tuple | list):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    elif hasattr(expected, "median"):
        assert_same((found.mean, found.std), (expected.mean, expected.std))
    elif expected is None:
        assert found is None
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def recurrent():
    """Has a memory, nested observations, masks and hybrid actions."""
    return Checkpoint.read(find_checkpoint(STORED / "memory"))


@pytest.mark.parametrize(
    ("algorithm", "toy", "has"),
    [
        ({"name": "sac", "critic": "categorical"}, "Masked", ALL),
        ({"name": "tqc"}, "Masked", ALL),
        ({"name": "apex_sac"}, "Offsets", ALL),
        ({"name": "dqn", "critic": "quantile", "rescale_values": True}, "Offsets", VALUE_AND_Q),
        ({"name": "ddpg", "rescale_values": True}, "Reach", VALUE_AND_Q),
        ({"name": "d4pg"}, "Reach", VALUE_AND_Q),
        ({"name": "a2c"}, "Reach", PROBABILITIES_AND_VALUE),
        ({"name": "impala"}, "Offsets", PROBABILITIES_AND_VALUE),
        ({"name": "pqn"}, "Offsets", VALUE_AND_Q),
        ({"name": "ppo"}, "Masked", PROBABILITIES_AND_VALUE),
        pytest.param({"file": str(EXAMPLES / "td3.py")}, "Reach", VALUE_AND_Q, marks=pytest.mark.slow),
        pytest.param(
            {"file": str(EXAMPLES / "ppo_penalty.py")}, "Offsets", PROBABILITIES_AND_VALUE, marks=pytest.mark.slow
        ),
    ],
    ids=lambda value: Path(next(iter(value.values()))).stem if isinstance(value, dict) else "",
)
def test_each_algorithm_gives_what_it_has_alike_singly_in_a_batch_and_in_an_export(algorithm, toy, has):
    _, policy = made(toy, **{f"algorithm__{key}": value for key, value in algorithm.items()})
    observations, masks = starts(f"{toy}-v0", 3)
    assert policy.estimates == has
    for name in ALL:
        if name not in has:
            with pytest.raises(InputError, match=f"has no {name}; this policy gives {' and '.join(has)}"):
                getattr(policy, name)(observations[0], action_mask=masks[0])
            continue
        batch = getattr(policy, f"{name}_batch")(observations, action_masks=masks)
        for row in range(3):
            assert_same(batch[row], getattr(policy, name)(observations[row], action_mask=masks[row]))

    session = import_onnxruntime().InferenceSession(covey.export("saved.safetensors", "all.onnx", include="all"))
    leaves = policy.spec.observations.items()
    inputs = {name: np.array([leaf.pick(each) for each in observations], leaf.space.dtype) for name, leaf in leaves}
    if toy == "Masked":
        inputs["mask"] = np.array([np.hstack(mask["levers"]) for mask in masks]) == 1
    found = dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))
    assert_same(found["value"], policy.value_batch(observations, masks))
    for name in set(has) - {"value"}:
        expected = getattr(policy, f"{name}_batch")(observations, action_masks=masks)
        if hasattr(expected, "median"):
            assert_same((found["pre_squash_mean"], found["pre_squash_std"]), (expected.mean, expected.std))
        else:
            assert_same(found[name], [np.hstack(each["levers"]) for each in expected] if toy == "Masked" else expected)


def test_ppos_estimates_are_its_networks_own_in_the_environments_unit():
    ppo, policy = made("Offsets", algorithm__name="ppo", env__reward_scale=4, env__normalize_rewards=True)
    features = features_of(ppo, policy, [10, 11])
    assert_same(policy.probabilities_batch([10, 11]), ppo.policy(features, None).discrete.probs.numpy())
    assert_same(policy.value_batch([10, 11]), (ppo.values(features) / 4 / ppo.reward_scaler.factor).numpy())
    assert policy.log_probability(10, 11) == approx(math.log(policy.probabilities(10)[1]))
    assert policy.act(11) == 10 + policy.probabilities(11).argmax()
    assert type(policy.value(10)) is float


@pytest.mark.parametrize("critic", ["scalar", "quantile", "categorical"])
def test_the_q_of_each_choice_is_the_critics_with_the_rest_of_the_policys_action(critic):
    sac, policy = made("Masked", algorithm__critic=critic)
    (observation,), (mask,) = starts("Masked-v0", 1)
    own, table = policy.act(observation, mask), policy.q_values(observation, action_mask=mask)
    assert table["aim"] is None

    def by_the_critics(action):
        choices = sac.trunk.one_hot(torch.tensor(action["levers"] - [5, 0])[None])
        q = sac.critics(features_of(sac, policy, [observation]), Action(torch.tensor(action["aim"] / 2)[None], choices))
        return approx(float(q.mean() / sac.reward_scaler.factor), rel=1e-4, abs=1e-5)

    for branch, first in enumerate([5, 0]):
        for choice, is_legal in enumerate(mask["levers"][branch]):
            action = own | {"levers": np.where(np.arange(2) == branch, first + choice, own["levers"])}
            assert table["levers"][branch][choice] == (by_the_critics(action) if is_legal else -math.inf)
            action["aim"] = np.float32([1.5])
            assert policy.q_values(observation, action, mask) == (by_the_critics(action) if is_legal else -math.inf)
            assert (policy.log_probability(observation, action, mask) > -math.inf) == is_legal


def test_a_rescaled_q_is_undone_and_a_deterministic_policys_value_is_the_q_of_its_action():
    ddpg, policy = made("Reach", algorithm__name="ddpg", algorithm__rescale_values=True, env__reward_scale=0.5)
    (observation,), _ = starts("Reach-v0", 1)
    features = features_of(ddpg, policy, [observation])
    action = ddpg.policy(features).tanh()
    own = float(unscale(ddpg.critics(features, Action(action))).mean()) / 0.5
    assert policy.value(observation) == policy.q_values(observation) == approx(own, rel=1e-4)
    assert policy.q_values(observation, policy.act(observation)) == approx(own, rel=1e-4)
    action[0, :2] = torch.tensor([1, -0.5])
    other = float(unscale(ddpg.critics(features, Action(action))).mean()) / 0.5
    assert policy.q_values(observation, [5, -8, 3]) == approx(other, rel=1e-4)


def test_sacs_value_is_the_expected_q_with_the_entropy_bonus():
    _, policy = made("Offsets", algorithm__temperature=0.5, env__reward_scale=2)
    probabilities = policy.probabilities(10)
    assert policy.value(10) == approx(probabilities @ (policy.q_values(10) - 0.5 / 2 * np.log(probabilities)), abs=1e-5)

    sac, policy = made("Slide", algorithm__temperature=0.2)
    features = features_of(sac, policy, [np.float32([0.3, -0.6])]).expand(50_000, -1)
    sample = sac.sample(sac.policy(features, None))
    drawn = sac.critics(features, sample.action).mean(0) + sample.entropy_bonus
    assert policy.value([0.3, -0.6]) == approx(float(drawn.mean()), abs=0.01)


def test_a_density_is_in_the_actions_own_units_and_describes_the_actions_that_are_sampled():
    _, policy = made("gymnasium:Pendulum-v1", algorithm__name="ppo")
    observation, edges = [1, 0, 0], np.linspace(-2, 2, 2001)
    centres = (edges[1:] + edges[:-1]) / 2
    mass = np.exp(policy.log_probability_batch([observation] * 2000, centres[:, None])) * 4 / 2000
    assert mass.sum() == approx(1, abs=2e-3)
    sampled = covey.load_policy("saved.safetensors", sample=True, seed=0).act_batch(np.tile(observation, (20_000, 1)))
    assert np.histogram(sampled, edges[::200])[0] / 20_000 == approx(mass.reshape(10, -1).sum(1), abs=0.01)
    assert_same(policy.probabilities(observation).median, policy.act(observation))
    assert math.isfinite(policy.log_probability(observation, [2]))


@pytest.mark.parametrize(
    ("overrides", "wage"),
    [
        ({"algorithm__name": "dqn"}, 1e-4),
        ({"algorithm__name": "dqn", "algorithm__rescale_values": True, "env__reward_scale": 20}, 1),
        ({"algorithm__name": "dqn", "algorithm__critic": "categorical"}, 1e4),
        ({"algorithm__name": "a2c"}, 1e-4),
    ],
)
def test_a_trained_value_is_the_known_return_whatever_the_learner_does_to_rewards(overrides, wage):
    class Paid(Constant):
        def reward(self, action):
            return wage

    name = f"Paid{len(gymnasium.registry)}-v0"
    gymnasium.register(name, lambda: Paid(discrete=True), max_episode_steps=5)
    tau = {"algorithm__tau": 0.2} if overrides["algorithm__name"] == "dqn" else {}
    offline = Offline(f"toys:{name}", algorithm__gamma=0.5, **tau, **overrides).collect()
    offline.train(120)
    assert Policy(offline.member.checkpoint()).value([0]) == approx(wage / (1 - 0.5), rel=0.1)


def test_each_row_has_its_own_memory_in_a_vector_environment(recurrent):
    envs = gymnasium.make_vec("Masked-v0", 3, "sync")
    for env, length in zip(envs.envs, (2, 3, 5), strict=True):
        env.unwrapped.length = length
    together, apart = Policy(recurrent), [Policy(recurrent) for _ in range(3)]
    (observations, info), ended = envs.reset(seed=0), np.zeros(3, bool)
    for _ in range(9):
        values = together.value_batch(observations, info["action_mask"])
        actions = together.act_batch(observations, info["action_mask"])
        assert envs.action_space.contains(actions)
        for row, (policy, env) in enumerate(zip(apart, envs.envs, strict=True)):
            seen = env.unwrapped.observe(), env.unwrapped.info()["action_mask"]
            assert values[row] == approx(policy.value(*seen), abs=1e-4)
            assert_same({name: each[row] for name, each in actions.items()}, policy.act(*seen))
            if ended[row]:
                policy.reset()
        together.reset(ended)
        observations, _, ended, _, info = envs.step(actions)


def test_inspecting_uses_the_memory_but_changes_neither_it_nor_later_samples(recurrent):
    observations, masks = starts("Masked-v0")
    watched, plain = Policy(recurrent, sample=True, seed=3), Policy(recurrent, sample=True, seed=3)
    stream = torch.get_rng_state()
    values = []
    for step in range(4):
        values.append(watched.value_batch(observations, masks))
        means = [each["aim"].mean for each in watched.probabilities_batch(observations, masks)]
        np.testing.assert_array_equal(watched.value_batch(observations, masks), values[-1])
        np.testing.assert_equal(watched.act_batch(observations, masks), plain.act_batch(observations, masks))
        if step == 2:
            watched.reset([1, -1])
            plain.reset(np.array([False, True, False, False, True]))
    assert np.shape(means) == (5, 1)
    assert (values[3] == values[0]).tolist() == [False, True, False, False, True]
    assert torch.equal(torch.get_rng_state(), stream)


def test_a_list_and_stacked_arrays_are_one_batch_and_a_mask_may_be_within_them():
    _, policy = made("quirks:DoorsInObservation", algorithm__name="ppo")
    env = quirks.DoorsInObservation()
    observations = [env.reset(seed=seed)[0] for seed in range(6)]
    batch = stacked(env.observation_space, observations)
    probabilities = policy.probabilities_batch(batch)
    np.testing.assert_array_equal(probabilities > 0, batch["action_mask"] == 1)
    np.testing.assert_array_equal(policy.probabilities_batch(observations), probabilities)
    assert policy.act_batch(batch).tolist() == [policy.act(each) for each in observations]
    if gymnasium.__version__ != "1.0.0":  # which cannot sample by probabilities
        assert env.action_space.contains(env.action_space.sample(probability=probabilities[0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy: policy.act_batch([]), "holds no observations"),
        (lambda policy: policy.act_batch(np.zeros(3)), r"must be \[rows, 3\], but has the shape \[3\]"),
        (lambda policy: policy.act_batch(None), r"must be \[rows, 3\], but is None"),
        (lambda policy: policy.act_batch([[1, 0, 0], [1, 0]]), r"row 1 of the batch: observation has the shape \[2\]"),
        (lambda policy: policy.value_batch(np.array([[1, 0, 0], [1, np.nan, 0]])), "row 1 .* holds nan"),
        (lambda policy: policy.q_values([1, 0, 0], [3]), r"action holds 3, which is outside Box"),
        (lambda policy: policy.q_values([1, 0, 0], [np.nan]), "action holds nan"),
        (lambda policy: policy.q_values_batch(np.zeros((3, 3)), np.zeros((2, 1))), "3 observations, but 2 actions"),
        (lambda policy: policy.reset("all"), "indices of rows"),
    ],
)
def test_a_bad_batch_is_refused_by_name(call, message):
    with pytest.raises(InputError, match=message):
        call(covey.load_policy(STORED / "run"))


def test_a_recurrent_policy_refuses_rows_and_masks_that_do_not_fit(recurrent):
    policy, (observations, masks) = Policy(recurrent), starts("Masked-v0")
    with pytest.warns(UserWarning, match="trained with action masks") as warned:
        policy.act_batch(observations)
    assert warned[0].filename == __file__
    for call, message in [
        (lambda: policy.act(observations[0], masks[0]), "each of 5 rows, but was given 1; call reset"),
        (lambda: policy.act_batch(observations, masks[:2]), "a mask for each of the 5 observations"),
        (lambda: policy.act_batch(observations, np.zeros((5, 6))), "row 0 .* allows no action"),
        (lambda: policy.reset([5]), "has 5 rows"),
        (lambda: policy.reset([True, False]), "has 5 rows"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    policy.reset()
    assert policy.act(observations[0], masks[0]).keys() == {"aim", "levers"}


@pytest.mark.parametrize("name", ["run", "d4pg", "ppo", "population"])
def test_a_policy_of_the_first_release_is_inspected_even_once_its_checkpoints_are_gone(name):
    policy = covey.load_policy(shutil.copytree(STORED / name, "a run"))
    shutil.rmtree("a run/checkpoints")
    (observation,), _ = starts(policy.config.env.id, 1)
    assert math.isfinite(policy.value(observation))
    if "probabilities" in policy.estimates:
        assert math.isfinite(policy.log_probability(observation, policy.act(observation)))
    if "q_values" in policy.estimates:
        assert policy.q_values(observation, policy.act(observation)) == approx(policy.q_values(observation), abs=1e-4)


OWN = """
import torch
from covey import algorithms as rl

class Own(rl.Algorithm):
    options: rl.OffPolicyConfig

    def __init__(self, config, spec, parts):
        super().__init__(config, spec, parts)
        self.value = parts.policy(self.trunk.size, 2)

    def groups(self):
        return {"q": rl.Group([self.trunk, self.value])}

    def losses(self, batch, features):
        return rl.Losses({"q": self.value(features.trained).square().mean()})

    def decide(self, features, inputs):
        return rl.Categoricals(self.value(features), self.spec.branches, None).act(inputs)
"""


@pytest.mark.slow
def test_an_algorithm_of_ones_own_is_inspected_through_its_hooks():
    hook = "    def inspect_q(self, features, action): return self.value(features)"
    Path("own.py").write_text(OWN + hook)
    algorithm, policy = made("Offsets", algorithm__file="own.py", env__reward_scale=10)
    q = algorithm.value(features_of(algorithm, policy, [11]))[0].numpy() / 10
    assert_same((policy.q_values(11), policy.q_values(11, 10), policy.value(11)), (q, q[0], q.max()))

    checkpoint = Checkpoint.read(Path("saved.safetensors"))
    Path("own.py").write_text(OWN)
    with pytest.raises(InputError, match=r"version of .*own\.py that is no longer there"):
        Policy(checkpoint).value(10)
    checkpoint.description.files.clear()
    with pytest.raises(InputError, match=r"own has no value; this policy gives only actions; .*`inspect_value`"):
        Policy(checkpoint).value(10)
    Path("own.py").write_text(OWN + hook + "[:, 0]")
    with pytest.raises(InputError, match=r"`inspect_q` must give \[3, 2\], but gives \[3\]"):
        Policy(checkpoint).q_values(10)


def test_acting_needs_no_torch_and_inspecting_says_that_it_does():
    script = f"""
import sys
sys.modules["torch"] = None
import covey
policy = covey.load_policy({str(STORED / "run")!r})
print(policy.act_batch([[1, 0, 0]] * 4).shape)
try:
    policy.value([1, 0, 0])
except covey.InputError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "(4, 1)\ninspecting a policy needs torch, though acting does not; run: pip install torch\n"
