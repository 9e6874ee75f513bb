"""Cloning, demonstrations beside an algorithm's own steps, offline training and GAIL, without the daemons."""

import math

import pytest
import teaching
import torch
import toys
from offline import Offline, toy_config
from teaching import shown

import covey
from common.config.algorithms import ALGORITHMS
from common.config.loading import load_config
from common.errors import InputError
from learner.losses import imitation
from learner.training.demonstrations import held_out_metrics

REINFORCING = [name for name, kind in ALGORITHMS.items() if not kind.only_imitates]
# For each kind of action: a toy, its arguments, and a return that only a policy that has learned it gets.
TASKS = {
    "any": ("Masked", {}, 0.75),
    "discrete": ("Masked", {"hybrid": False}, 0.9),
    "continuous": ("Reach", {}, -0.8),
}


def unpaid(name, **overrides):
    """A learner whose steps and demonstrations have no reward, and the return that shows it to have learned."""
    toy, kwargs, target = TASKS[ALGORITHMS[name].actions]
    teacher = teaching.reach if toy == "Reach" else teaching.levers if kwargs else teaching.masked
    covey.record(teaching.Unpaid(getattr(toys, toy)(**kwargs)), teacher, 200)
    settings = {"env__kwargs": kwargs, "env__wrappers": "teaching:Unpaid", "demonstrations__path": "shown"}
    learner = Offline(toy, algorithm__name=name, **settings, **overrides).collect()
    learner.config.env.wrappers = []  # for `score`
    return learner, target


def assert_learns(learner, target, rounds=15):
    assert learner.score() < target
    for _ in range(rounds):
        learner.train(100, collecting=3)
        if learner.score() > target:
            return
    pytest.fail(f"the return is still {learner.score()}")


def test_the_losses_equal_their_equations():
    mean, log_std, taken = torch.randn(5, 2), torch.randn(5, 2), torch.rand(5, 2) * 1.8 - 0.9
    log_density = torch.distributions.Normal(mean, log_std.exp()).log_prob(taken.atanh()).sum(1)
    loss = imitation.gaussian_cloning_loss(mean, log_std, taken, 0)
    torch.testing.assert_close(loss + math.log(2 * math.pi), -log_density)
    assert imitation.gaussian_cloning_loss(mean, log_std, taken.sign(), 0.2).isfinite().all()

    logit, is_demonstrated = torch.randn(6), torch.arange(6) < 3
    chance = logit.sigmoid()
    expected = -torch.where(is_demonstrated, chance, 1 - chance).log()
    torch.testing.assert_close(imitation.discriminator_loss(logit, is_demonstrated), expected)
    torch.testing.assert_close(imitation.imitation_reward(logit), -(1 - chance).log())


@pytest.mark.parametrize(
    ("toy", "memory", "target"), [("Reach", "none", -0.5), ("Picture", "none", 0.95), ("Recall", "gru", 0.95)]
)
def test_bc_learns_from_numbers_pixels_and_memory(toy, memory, target):
    assert_learns(Offline(toy, algorithm__name="bc", network__memory=memory), target)


def test_the_held_out_loss_shows_that_noise_was_learned_by_heart():
    covey.record(toys.Reach, "random", 20)
    learner = Offline("Reach", algorithm__name="bc", demonstrations__path="shown", algorithm__learning_rate=0.01)
    trained = learner.train(1000).metrics["cloning_loss"]
    assert held_out_metrics(learner.algorithm, learner.batches())["held_out_loss"] > 3 * trained


@pytest.mark.parametrize(("episodes", "length", "first_held"), [(20, 5, 0), (2, 50, 45)])
def test_whole_episodes_are_held_out_or_else_the_end_of_each(episodes, length, first_held):
    covey.record(toys.Tagged(lengths=[length]), "random", episodes)
    batches = Offline("Tagged", algorithm__name="bc", demonstrations__path="shown").batches(100)
    trained, held = (
        {tuple(row) for row in batches[f"{kind}/observation"][:, :, 0, 1:].flatten(0, 1).tolist()}
        for kind in ("demonstrations", "held_out")
    )
    assert (len(trained), len(held), trained & held) == (90, 10, set())
    assert min(step for _, step in held) == first_held


@pytest.mark.parametrize("length", [20, 100])
def test_something_is_held_out_of_a_few_episodes_with_memory(length):
    covey.record(toys.Tagged(lengths=[length]), "random", 3)
    learner = Offline("Tagged", algorithm__name="bc", demonstrations__path="shown", network__memory="gru")
    assert "held_out_loss" in held_out_metrics(learner.algorithm, learner.batches())


@pytest.mark.parametrize("name", REINFORCING)
def test_the_cloning_term_alone_teaches_every_algorithm(name):
    assert_learns(*unpaid(name, demonstrations__cloning_weight=5))


@pytest.mark.parametrize("name", ["sac", "dqn", "ppo"])
def test_gail_alone_teaches_a_task_without_rewards(name):
    assert_learns(*unpaid(name, gail=True, algorithm__gamma=0.5), rounds=40)


@pytest.mark.parametrize(("share", "rows"), [(0.5, 32), (0.25, 16), (0.001, 1)])
def test_they_keep_their_share_of_each_batch_after_replay_has_been_overwritten(share, rows):
    covey.record(toys.Tagged(actor=7), "random", 5)
    settings = {"demonstrations__path": "shown", "demonstrations__share": share, "replay__capacity": 1000}
    learner = Offline("Tagged", env__kwargs={"actor": 8}, replay__sampler="proportional", **settings)
    for _ in range(8):
        learner.collect(50)
    delivered = learner.batches(3)
    for batch in range(3):
        columns = {name: column[batch] for name, column in learner.engine.prepare(delivered).items()}
        assert torch.equal(columns["observation"][:, 0, 0] == 7, columns["demonstrated"])
        assert (len(columns["demonstrated"]), columns["demonstrated"].sum()) == (64, rows)
    assert len(learner.engine.update(delivered).replay_updates["priority"]) == 3 * (64 - rows)


def test_offline_sac_does_better_than_the_random_play_that_it_is_shown():
    covey.record(toys.Masked(hybrid=False), "random", 1000)
    data = {"env__kwargs__hybrid": False, "demonstrations__path": "shown", "demonstrations__offline": True}
    assert_learns(Offline("Masked", **data), 0.9)


@pytest.mark.parametrize("name", REINFORCING)
def test_every_algorithm_starts_with_the_actions_of_a_clone(name):
    toy, kwargs, target = TASKS[ALGORITHMS[name].actions]
    settings = {f"env__kwargs__{key}": value for key, value in kwargs.items()}
    clone = Offline(toy, algorithm__name="bc", **settings)
    clone.train(300)
    as_a_policy = {"network__layer_norm": False, "network__leaky_critics": False}
    heir = Offline(toy, algorithm__name=name, **settings, **as_a_policy).collect()
    heir.member.restore(clone.member.checkpoint(), weights_only=True)

    assert heir.score() == pytest.approx(clone.score(), abs=1e-4)
    assert heir.score() > target
    assert all(value.isfinite().all() for value in heir.train(10).metrics.values())


def test_the_cloning_weight_fades_except_offline():
    online = toy_config("Reach", demonstrations=shown("Reach", 1))
    assert online.all_schedules["demonstrations.cloning_weight"].to == 0
    assert not toy_config("Reach", demonstrations__path="shown", demonstrations__offline=True).all_schedules


def test_sac_has_layer_norm_beside_demonstrations():
    assert toy_config("Reach").network.layer_norm == "auto"
    assert toy_config("Reach", demonstrations="shown").network.layer_norm is True


def test_without_an_environment_a_run_is_offline_and_counts_updates():
    config = load_config({"demonstrations": "shown"})
    assert (config.is_offline, config.local_actors) == (True, 0)
    assert (config.stop.env_steps, config.stop.updates) == (None, 100_000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": {"name": "bc"}}, "bc needs demonstrations.path"),
        ({"env": {"id": "Pendulum-v1"}, "gail": True}, "gail needs demonstrations.path"),
        ({"demonstrations": "shown", "algorithm": {"name": "ppo"}}, "ppo learns only from its own steps"),
        ({"demonstrations": "shown", "gail": True}, "gail is for runs in which actors collect"),
        ({"demonstrations": "shown", "stop": {"return": 1}}, "stop.return needs evaluations"),
        ({"demonstrations": {"path": "shown", "offline": False}}, "needs env.id"),
        ({"demonstrations": {"path": "shown", "share": 1}}, "set offline: true"),
        ({"env": {"id": "Pendulum-v1"}, "actor": {"count": 0}}, "actor.count must be 1 or more"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        load_config(settings)
