"""An actor, a table and a learner joined without a network, so that a check can drive each step of them."""

import statistics
import tempfile
import warnings
from contextlib import closing
from pathlib import Path

import torch

from actor.collection.collector import Collector
from actor.environments import open_environment
from actor.environments.gymnasium.copies import GymnasiumCopies
from actor.environments.gymnasium.goals import Goals
from actor.evaluation.episodes import Evaluation
from common.config import Config
from common.data.layout import Layout
from common.policy.runtime import OnnxRuntime
from covey.demonstrations.for_runs import read_checked, write_copy
from learner.assembly import UserCode
from learner.data.batch import Tensors
from learner.data.tensors import to_tensors
from learner.training.member import Member
from learner.update.engine import Report
from replay.base_table import Origin
from replay.demonstrations import Demonstrations
from replay.tables import make_table


class Bench:
    """Holds the same objects that the daemons do. It is for tests only: it keeps no ratio, and saves nothing."""

    def __init__(self, config: Config, code: UserCode) -> None:
        self.config = config
        self.code = code
        self.environment = open_environment(config.env, config.env.copies)
        self.spec = self.environment.spec
        self.layout = Layout.of(config, self.spec)
        self.member = self.new_member()
        self.engine = self.member.engine
        self.algorithm = self.engine.algorithm
        self.table = make_table(config, self.layout, seed=0)
        self.table.set_readers([0])
        self.demonstrations = self._read_demonstrations() if config.demonstrations.path else None
        goals = None
        if config.replay.hindsight and isinstance(self.environment, GymnasiumCopies):
            goals = Goals(self.environment, warnings.warn)
        self._collector = Collector(self.environment, config, seed=0, goals=goals)
        self._collector.agents.noise_scale = config.actor.noise or 0
        self._messages = 0

    def new_member(self, number: int = 0) -> Member:
        """Builds another learner's member, with fresh networks."""
        return Member(self.config, self.spec, self.code, torch.device("cpu"), number)

    def collect(self, ticks: int = 50) -> "Bench":
        """Steps every copy this many times into replay. On-policy, `batches` collects what it needs instead."""
        if not (self.config.needs.on_policy or self.config.is_offline):
            self._collect(ticks)
        return self

    def batches(self, count: int = 1) -> Tensors:
        """Gives one message from the table. On-policy, that is always one batch or round, of the current policy."""
        needs = self.config.needs
        if needs.on_policy:
            self.table.hear_reader(Origin(update=self._messages + 1))
            while not self.table.may_sample(0):
                resets = 0 if self._messages else 1  # the first tick only starts the episodes
                self._collect(resets + needs.rollout_steps // self.config.env.copies)
        columns = self.table.sample(0, count)
        if self.demonstrations:
            columns |= self.demonstrations.beside(columns, count)
        columns.pop("key", None)
        return to_tensors(columns)

    def train(self, updates: int, collecting: int = 0) -> Report:
        """Makes at least this many updates, and gives the last report. `collecting` is the ticks after each ten."""
        end = self.engine.updates + updates
        while True:
            report = self.engine.update(self.batches(10))
            if collecting:
                self.collect(collecting)
            if self.engine.updates >= end:
                return report

    def score(self, episodes: int = 100) -> float:
        """Gives the exported policy's mean return, without noise."""
        with closing(open_environment(self.config.env, 10)) as environment:
            playing = Evaluation(environment, OnnxRuntime(self.member.policy()), self.config, episodes, 1)
            while not playing.done:
                playing.advance()
        return statistics.fmean(outcome.total_reward for outcome in playing.outcomes)

    def _read_demonstrations(self) -> Demonstrations:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "demonstrations.safetensors")
            write_copy(copy, *read_checked(self.config, self.spec), self.config.demonstrations.path)
            return Demonstrations(self.config, self.layout, copy, seed=0)

    def _collect(self, ticks: int) -> None:
        policy = OnnxRuntime(self.member.policy())
        for _ in range(ticks):
            self._collector.advance(policy)
        self._messages += 1
        chunks = self._collector.take_rollout() if self.config.needs.on_policy else self._collector.take()
        if chunks:  # in hindsight there are none until an episode ends
            self.table.insert("bench", self._messages, chunks, Origin(update=self._messages))
