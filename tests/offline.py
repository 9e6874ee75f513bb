"""The roles' plain objects joined in one process, for tests of the maths that need no network."""

from common.config.loading import load_config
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
    settings = SMALL | {"algorithm.name": name} | (SMALL_ON_POLICY if name in ("a2c", "impala", "ppo") else {})
    # IMPALA keeps its default rate. At the higher one, its continuous policy often collapses before it has learned.
    return settings | ({"algorithm.learning_rate": 1e-3} if name == "impala" else {})


def toy_config(toy, **overrides):
    """Keys are dotted by a double underscore."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    defaults = SMALL if "algorithm.file" in overrides else small(overrides.get("algorithm.name", "sac"))
    return load_config(f"toys:{toy}-v0", defaults | overrides)


class Offline(Bench):
    def __init__(self, toy, network_file=None, **overrides):
        config = toy_config(toy, **overrides, **({"network__file": network_file} if network_file else {}))
        super().__init__(config, UserCode(config))

    def first_batch(self):
        return Batch({name: column[0] for name, column in self.batches().items()}, self.config.needs.window)
