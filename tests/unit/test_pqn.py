"""PQN's targets, its shuffled steps and its falling epsilon. test_contract.py has what every algorithm must do."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from offline import Offline, toy_config

from common.config import Config
from common.config.derived import config_text, derivable_values
from common.config.loading import load_config
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError
from evolver.storage.planning import plan_run
from learner.assembly import build_algorithm
from learner.data.batch import Batch
from learner.data.dummy import dummy_batches
from learner.losses import returns
from learner.networks.heads import Action

PQN = {"algorithm.name": "pqn"}
BRANCHES = Space(kind="categories", shape=(2,), dtype="int32", sizes=(3, 2), starts=(0, 0))


def slow_targets(reward, max_q, terminal, gamma, decay):
    """For one window's valid steps."""
    targets = [reward[-1] + (0 if terminal else gamma * max_q[len(reward)])]
    for t in reversed(range(len(reward) - 1)):
        targets.insert(0, reward[t] + gamma * (decay * targets[0] + (1 - decay) * max_q[t + 1]))
    return targets


@pytest.mark.parametrize("steps", [1, 2, 7, 32])
@pytest.mark.parametrize("decay", [0.0, 0.65, 1.0])
def test_q_lambda_equals_a_slow_loop(steps, decay):
    torch.manual_seed(steps)
    lengths, terminal = torch.randint(1, steps + 1, (12,)), torch.arange(12) % 2 == 0
    lengths[:2] = steps
    valid, reward, max_q = torch.arange(steps) < lengths[:, None], torch.randn(12, steps), torch.randn(12, steps + 1)
    discounts = returns.step_discounts(valid, terminal, torch.tensor(0.9))
    found = returns.q_lambda(reward, max_q, discounts, valid, torch.tensor(decay))
    for row, length in enumerate(lengths):
        expected = slow_targets(reward[row, :length], max_q[row], terminal[row], 0.9, decay)
        np.testing.assert_allclose(found[row], expected + [0] * (steps - length), atol=1e-5)


def masked_round():
    """An algorithm with two branches, and a round with padding, both endings and masks."""
    config = toy_config("Constant", algorithm__name="pqn", algorithm__gamma=0.9, algorithm__batch_size=9)
    spec = EnvSpec(observation=Space(kind="box", shape=(3,)), action=BRANCHES, masked=True)
    torch.manual_seed(0)
    round_ = dummy_batches(config, spec, 1, np.random.default_rng(0))
    round_["terminal"][0, ::2] = True
    round_["mask"] = torch.rand(round_["mask"].shape) < 0.5
    round_["mask"][..., [2, 3]] = True
    algorithm = build_algorithm(config, spec)
    algorithm.critics.scale.fill_(3)
    return algorithm, round_


def as_batch(algorithm, round_):
    return Batch({name: column[0] for name, column in round_.items()}, algorithm.needs.window)


@torch.no_grad()
def test_a_prepared_round_holds_each_step_once_with_the_target_of_the_best_legal_action():
    algorithm, round_ = masked_round()
    batch, dealt = as_batch(algorithm, round_), as_batch(algorithm, algorithm.prepare_round(round_))

    def max_q(observation, mask):
        legal = [each for each in itertools.product(range(3), range(2)) if mask[each[0]] and mask[3 + each[1]]]
        choices = algorithm.trunk.one_hot(torch.tensor(legal))
        return algorithm.critics(observation.expand(len(legal), -1), Action(None, choices)).max()

    expected = []
    for row, length in enumerate(batch.valid.sum(1)):
        seen = batch.observations("observation")[row]
        values = list(map(max_q, seen, batch.observations("mask")[row]))
        targets = slow_targets(batch.steps("reward")[row, :length], values, batch.terminal[row], 0.9, 0.65)
        expected += [[*seen[t], *batch.steps("discrete")[row, t], targets[t]] for t in range(length)]
    columns = [dealt.observations("observation")[:, :-1], dealt.steps("discrete"), dealt.steps("target")[..., None]]
    found = torch.cat(columns, dim=2)[dealt.valid].tolist()

    np.testing.assert_allclose(sorted(found), sorted(expected), atol=1e-5)
    assert not np.allclose(found, expected, atol=1e-5)
    assert dealt.valid[:-1].all()
    assert not batch.valid[:-1].all()


def test_whole_windows_have_the_same_loss_and_gradient_as_their_shuffled_steps():
    algorithm, round_ = masked_round()
    forms = (round_, algorithm.prepare_round(round_))
    losses = [algorithm(as_batch(algorithm, each)).by_group["critic"] for each in forms]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(algorithm.parameters())) for loss in losses))


def test_targets_use_the_values_that_actors_stored_unless_the_rewards_factor_has_changed():
    learner = Offline("Recall", algorithm__name="pqn")
    algorithm, round_ = learner.algorithm, learner.batches()
    algorithm.critics.scale.fill_(3)

    def targets(**changes):
        torch.manual_seed(0)
        return algorithm.prepare_round(round_ | changes)["target"]

    computed = targets(reward_factor=round_["reward_factor"] * 10)
    torch.testing.assert_close(targets(), computed)
    wrong = round_["max_q"] + 1
    assert not torch.allclose(targets(max_q=wrong), computed)
    algorithm.reward_scaler.factor.fill_(0.01)
    torch.testing.assert_close(targets(max_q=wrong), computed)


@torch.no_grad()
def test_acting_gives_the_highest_legal_q_from_one_call_of_the_network():
    algorithm, round_ = masked_round()
    features, mask = round_["observation"][0, :, 0], round_["mask"][0, :, 0]
    expected = algorithm.critics.highest(features, mask)[0]
    assert not torch.allclose(expected, algorithm.critics.highest(features, None)[0])
    calls = []
    algorithm.critics.network.register_forward_hook(lambda *_: calls.append(1))
    noise = {"noise_scale": torch.zeros(1), "gumbel": torch.zeros(mask.shape), "deterministic": torch.tensor(True)}
    decided = algorithm.decide(features, noise | {"mask": mask})
    torch.testing.assert_close(decided["max_q"] * algorithm.critics.scale, expected)
    assert len(calls) == 1


def test_a_bonus_reaches_the_targets():
    values = []
    for bonus in (1e-9, 10):
        learner = Offline("Recall", algorithm__name="pqn", rnd__bonus=bonus)
        round_ = learner.algorithm.prepare_round(learner.batches())
        values.append(learner.algorithm(as_batch(learner.algorithm, round_)).by_group["critic"].item())
    assert values[1] > 1.1 * values[0]


def epsilon(config, steps, share):
    return config.schedules["actor.noise"].value_at(config.actor.noise, steps, share, config.stop.env_steps)


@pytest.mark.parametrize("stop", [{}, {"stop.seconds": 60}, {"stop.updates": 500}, {"stop.return": 475}])
def test_epsilon_falls_by_default_whatever_ends_the_run(stop):
    config = load_config("CartPole-v1", PQN | stop)
    moments = [(0, 0), (50_000, 0.05), (100_000, 0.1), (900_000, 0.9)]
    assert [epsilon(config, *moment) for moment in moments] == pytest.approx([1, 0.525, 0.05, 0.05], abs=1e-3)
    assert Config.model_validate_json(config.for_workers()).schedules == config.schedules


@pytest.mark.parametrize(
    "chosen",
    [
        {"actor.noise": 0.2},
        {"actor.noise_half_life": 1000},
        {"evolution": {"population": 2, "method": "pbt", "search": {"actor.noise": {"uniform": [0.01, 0.3]}}}},
    ],
)
def test_the_default_schedule_gives_way_to_what_the_user_says_of_the_noise(chosen):
    assert not load_config("CartPole-v1", PQN | chosen).schedules


def test_the_users_own_schedule_replaces_the_default():
    config = load_config("CartPole-v1", PQN | {"schedules.noise": {"from": 0.5, "to": 0.1}})
    assert epsilon(config, 500_000, 0.5) == pytest.approx(0.3)


@pytest.mark.parametrize("schedule", [{"to": 0.01, "until": 1000}, {"points": [[1000, 0.01]]}])
def test_a_schedule_without_a_first_value_starts_by_exploring(schedule):
    settings = PQN | {"schedules.actor.noise": schedule}
    config = Config.model_validate_json(load_config("CartPole-v1", settings).for_workers())
    assert [epsilon(config, steps, 0) for steps in (0, 1000)] == [1, 0.01]
    assert epsilon(load_config("CartPole-v1", settings | {"actor.noise": 0.3}), 0, 0) == 0.3


def test_a_preset_that_is_switched_to_ppo_says_how_to_drop_its_epsilon():
    with pytest.raises(InputError, match=r"set schedules\.actor\.noise to null"):
        load_config("pong", {"algorithm.name": "ppo"})
    assert load_config("pong", {"algorithm.name": "ppo", "schedules.actor.noise": None}).actor.noise == 0


def test_a_new_run_from_a_stored_config_does_not_inherit_the_default_schedule():
    config = load_config("CartPole-v1", PQN)
    Path("config.yaml").write_text(config_text(config, derivable_values(config)), encoding="utf-8")
    assert load_config("config.yaml").schedules == config.schedules
    assert not load_config("config.yaml", {"algorithm.name": "ppo"}).schedules
    assert not load_config("config.yaml", {"actor.noise": 0.2}).schedules


@pytest.mark.parametrize(
    ("stop", "change", "until"),
    [
        ({}, {}, "10%"),
        ({}, {"stop.return": 475}, 100_000),
        ({}, {"schedules.actor.noise.until": "20%"}, "20%"),
        ({}, {"actor.noise": 0.2}, None),
        ({"stop.return": 475}, {"stop.env_steps": 1e8}, 100_000),
        ({"stop.return": 475}, {"actor.noise": 0.2}, None),
    ],
)
def test_a_resume_keeps_the_default_schedule_unless_it_no_longer_fits(stop, change, until):
    plan_run("CartPole-v1", PQN | stop, Path("run")).write()
    schedule = plan_run(None, change, Path("run"), resume=True).config.schedules.get("actor.noise")
    assert (schedule and (schedule.values, schedule.until)) == (until and ([1, 0.05], until))


def test_other_libraries_names_are_taken_or_explained():
    algorithm = load_config("CartPole-v1", PQN | {"algorithm.q_lambda": 0.5, "algorithm.update_epochs": 2}).algorithm
    assert (algorithm.trace_lambda, algorithm.epochs) == (0.5, 2)
    for key, message in [("eps_finish", "add `schedules: {actor.noise"), ("entropy_weight", "belongs to a2c")]:
        with pytest.raises(InputError, match=message):
            load_config("CartPole-v1", PQN | {f"algorithm.{key}": 0.1})
