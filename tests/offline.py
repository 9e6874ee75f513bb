"""The roles' plain objects joined in one process, for tests of the maths that need no network."""

import statistics

import torch

from actor.collection.collector import Collector
from actor.environments import open_environment
from actor.evaluation.episodes import Evaluation
from common.config.layers import load_config
from common.data.layout import Layout
from common.policy.runtime import OnnxRuntime
from learner.data.tensors import to_tensors
from learner.training.member import Member
from replay.base_table import Origin
from replay.tables import make_table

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


def small(name):
    return SMALL | {"algorithm.name": name} | (SMALL_ON_POLICY if name in ("a2c", "impala", "ppo") else {})


def toy_config(toy, **overrides):
    """Keys are dotted by a double underscore."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_config(f"toys:{toy}-v0", small(overrides.get("algorithm.name", "sac")) | overrides)


class Offline:
    def __init__(self, toy, network_file=None, **overrides):
        self.config = config = toy_config(toy, **overrides, **({"network__file": network_file} if network_file else {}))
        self.environment = open_environment(config.env, config.env.copies)
        self.spec, self._network_file = self.environment.spec, network_file
        self.layout = Layout.of(config, self.spec)
        self.member = self.new_member()
        self.engine, self.algorithm = self.member.engine, self.member.engine.algorithm
        self.table = make_table(config, self.layout, seed=0)
        self.table.set_readers([0])
        self._collector = Collector(self.environment, config, seed=0)
        self._collector.agents.noise_scale = config.actor.noise
        self._sequence = 0

    def new_member(self, number=0):
        return Member(self.config, self.spec, self._network_file, torch.device("cpu"), number)

    def collect(self, ticks=50):
        """An on-policy algorithm's steps are collected only when its batches are asked for."""
        return self if self.config.on_policy else self._collect(ticks)

    def batches(self, count=1):
        """On-policy, there is always one: of the policy as it is now."""
        if self.config.on_policy:
            self.table.hear_reader(Origin(update=self._sequence + 1))
            while not self.table.may_sample(0):
                self._collect(self.config.algorithm.rollout_steps // self.config.env.copies + (not self._sequence))
        columns = self.table.sample(0, count)
        del columns["key"]
        return to_tensors(columns)

    def train(self, updates, collecting=0):
        """`collecting` is the ticks to play after every ten updates from replay."""
        end = self.engine.updates + updates
        while self.engine.updates < end:
            report = self.engine.update(self.batches(10))
            if collecting:
                self.collect(collecting)
        return report

    def score(self, episodes=100):
        playing = Evaluation(
            open_environment(self.config.env, 10), OnnxRuntime(self.member.policy()), self.config, episodes, 1
        )
        while not playing.done:
            playing.advance()
        return statistics.fmean(outcome.total_reward for outcome in playing.outcomes)

    def _collect(self, ticks):
        policy, collector = OnnxRuntime(self.member.policy()), self._collector
        for _ in range(ticks):
            collector.advance(policy)
        self._sequence += 1
        chunks = collector.take_rollout() if self.config.on_policy else collector.chunker.take()
        self.table.insert("offline", self._sequence, chunks, Origin(update=self._sequence))
        return self
