"""The roles' plain objects joined in one process, for tests of the maths that need no network."""

import torch

from actor.collector import Collector
from actor.environments import open_environment
from common.config.layers import load_config
from common.layout import Layout
from common.policy import OnnxRuntime
from learner.engine import to_tensors
from learner.member import Member
from replay.table import Table

SMALL = {
    "network.hidden": [32, 32],
    "algorithm.batch_size": 64,
    "algorithm.learning_rate": 3e-3,
    "replay.capacity": 20_000,
    "replay.min_size": 200,
    "learner.compile": "never",
}


def toy_config(toy, **overrides):
    """Keys are dotted by a double underscore."""
    return load_config(f"toys:{toy}-v0", SMALL | {key.replace("__", "."): value for key, value in overrides.items()})


class Offline:
    def __init__(self, toy, **overrides):
        self.config = config = toy_config(toy, **overrides)
        self.environment = open_environment(config.env, config.env.copies)
        self.spec = self.environment.spec
        self.layout = Layout.of(config, self.spec)
        self.member = self.new_member()
        self.engine, self.algorithm = self.member.engine, self.member.engine.algorithm
        self.table = Table(config, self.layout, seed=0)
        self.table.limiter.set_readers([0])
        self._collector = Collector(self.environment, config, seed=0)
        self._collector.agents.noise_scale = config.actor.noise
        self._sequence = 0

    def new_member(self):
        return Member(self.config, self.spec, None, torch.device("cpu"))

    def collect(self, ticks=50):
        policy = OnnxRuntime(self.member.policy())
        for _ in range(ticks):
            self._collector.advance(policy)
        self._sequence += 1
        self.table.insert("offline", self._sequence, self._collector.chunker.take())
        return self

    def batches(self, count=1):
        columns = self.table.sample(0, count)
        del columns["key"]
        return to_tensors(columns)

    def train(self, updates):
        return [self.engine.update(self.batches(10)) for _ in range(updates // 10)][-1]
