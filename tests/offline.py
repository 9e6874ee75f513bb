"""The roles' plain objects joined in one process, for tests of the maths that need no network."""

from contextlib import closing

import numpy as np
from teaching import shown

from actor.environments import open_environment
from common.config.loading import load_config
from common.policy.noise import Noise, random_actions
from covey.contract.bench import Bench
from learner.assembly import UserCode
from learner.data.batch import Batch

SMALL = {
    "network.hidden": [32, 32],
    "algorithm.batch_size": 64,
    "algorithm.learning_rate": 3e-3,
    "replay.capacity": 20_000,
    "replay.min_size": 200,
    "learner.compile": "never",
}
SMALL_ON_POLICY = {"algorithm.batch_size": 32, "algorithm.sequence_length": 4, "algorithm.rollout_steps": 96}
EVERY_AUXILIARY = {
    "rnd": {"bonus": 0.1},
    "curiosity": {"model": "inverse"},
    "prediction": {"transition": True, "reward": True, "observation": True},
    "views": {"method": "atc", "q_agreement": 0.5},
}
MODE_DEPENDENT_NETWORK = """
from torch import nn
from learner.networks import Encoder
def block(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.05), nn.Linear(32, outputs))
make_policy = make_critic = block
make_encoder = lambda shapes: nn.Sequential(Encoder(shapes), block(2, 16))
"""


def small(name):
    settings = SMALL | {"algorithm.name": name} | (SMALL_ON_POLICY if name in ("a2c", "impala", "ppo", "pqn") else {})
    if name == "bc":
        return {key: value for key, value in settings.items() if not key.startswith("replay.")}
    # IMPALA keeps its default rate. At the higher one, its continuous policy often collapses before it has learned.
    return settings | ({"algorithm.learning_rate": 1e-3} if name == "impala" else {})


def toy_config(toy, **overrides):
    """`toy` is one of the toys, or a whole id. Keys are dotted by a double underscore."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    defaults = SMALL if "algorithm.file" in overrides else small(overrides.get("algorithm.name", "sac"))
    return load_config(toy if ":" in toy else f"toys:{toy}-v0", defaults | overrides)


class Offline(Bench):
    def __init__(self, toy, network_file=None, **overrides):
        if overrides.get("algorithm__name") == "bc" and "demonstrations__path" not in overrides:
            kwargs = {"hybrid": overrides["env__kwargs__hybrid"]} if "env__kwargs__hybrid" in overrides else {}
            overrides["demonstrations__path"] = shown(toy, **kwargs)
        config = toy_config(toy, **overrides, **({"network__file": network_file} if network_file else {}))
        super().__init__(config, UserCode(config))

    def first_batch(self):
        return Batch({name: column[0] for name, column in self.batches().items()}, self.config.needs.window)


def random_ticks(toy, ticks, copies=2, **overrides):
    """The tick of a reset, and then those of random steps."""
    config = toy_config(toy, **overrides)
    with closing(open_environment(config.env, copies)) as environment:
        played = [environment.reset(1, task=config.training_task())]
        noise = Noise(environment.spec, np.random.default_rng(0))
        for _ in range(ticks):
            rows = played[-1].deciding
            actions = random_actions(environment.spec, noise.draw(len(rows.episodes)), rows.observed.get("mask"))
            played.append(environment.step(actions))
    return played


def spec_of(toy, **overrides):
    with closing(open_environment(toy_config(toy, **overrides).env, 1)) as environment:
        return environment.spec
