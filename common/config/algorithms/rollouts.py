"""The keys that say how rollouts are collected and read, whatever the algorithm learns from them."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from common.config.algorithms.base import AlgorithmConfig, BatchSize, Setup
from common.config.keys import NEW, Key
from common.config.values import Count, Fraction, Positive
from common.data.needs import DataNeeds
from common.data.window import Window

RolloutWindow = Annotated[Count, Field(ge=2, le=1024)]

_BATCH_SHAPE = Key(changes_shapes=True, scope="rollouts")


class RolloutsConfig(AlgorithmConfig):
    """The keys of an algorithm that reads each step once, in rollouts from a queue."""

    needs_log_probs: ClassVar[bool] = True
    """Whether actors must store each action's log-probability."""
    rollout_windows: ClassVar[int] = 1
    """The default length of a rollout, in windows for each agent."""

    max_gradient_norm: Positive | None = 0.5
    """Scale down the gradient when its norm is more than this."""
    sequence_length: Annotated[RolloutWindow, _BATCH_SHAPE] = 16
    """Steps in each window. Returns bootstrap from the observation after the last."""
    rollout_steps: Annotated[Annotated[Count, Field(le=4_194_304)] | None, Key(changes_shapes=True)] = None
    """Steps that an actor takes with one policy. Default: `sequence_length` x `env.copies`, times four in `ppo`."""
    batch_size: Annotated[BatchSize | None, _BATCH_SHAPE] = None
    """Windows in each update. Default: twice `env.copies`. A round of `a2c` takes what it needs."""
    trace_lambda: Annotated[Fraction, Key(aliases=("gae_lambda",))] = 0.95
    """The lambda of the advantage estimate."""

    def fill_defaults(self, setup: Setup) -> None:
        """Sizes rollouts and batches by the number of agents."""
        self.rollout_steps = self.rollout_steps or self.rollout_windows * self.sequence_length * setup.agents
        self.batch_size = self.batch_size or 2 * setup.agents

    def data_needs(self) -> DataNeeds:
        """Asks for rollouts from a queue."""
        return DataNeeds(
            table="queue",
            window=Window(0, self.sequence_length, 1),
            batch_size=self.batch_size or 1,
            actions=self.actions,
            log_probs=self.needs_log_probs,
            extra_columns=self.extra_columns,
            rollout_steps=self.rollout_steps or 1,
            max_lag=1,
        )


class InRoundsConfig(RolloutsConfig):
    """The keys of an algorithm that waits for one rollout from each actor."""

    round_seconds: Annotated[Positive, Key(searchable=False)] = 1.0
    """The least wait for other rollouts after a round's first. It is twice that one's time, if that is longer."""
    overlap: Annotated[bool, NEW] = False
    """Collect the next round while the learner trains on the last. Each round is then one version of the policy old."""

    def data_needs(self) -> DataNeeds:
        """Asks for the rollouts in rounds, all of the current policy or, with `overlap`, of the one before."""
        in_rounds = {"table": "rounds", "max_lag": int(self.overlap), "round_seconds": self.round_seconds}
        return super().data_needs().model_copy(update=in_rounds)


class InEpochsConfig(InRoundsConfig):
    """The keys of an algorithm that makes several passes over each round, in minibatches."""

    sequence_length: RolloutWindow = 32
    """Steps in each window. Returns bootstrap from the observation after the last."""
    batch_size: Annotated[BatchSize | None, replace(_BATCH_SHAPE, replaces="minibatch_size")] = None
    """Windows in each update. Default: 8, or 4 in `pqn`. To count in steps, as others do, set `minibatch_size`."""
    minibatch_size: Annotated[
        Annotated[Count, Field(ge=2, le=131_072)] | None,
        Key(changes_shapes=True, replaces="batch_size", after_first_release=True),
    ] = None
    """Steps in each update, padding included, in place of `batch_size`. It may shorten the default window, to fit."""
    epochs: Annotated[Count, Field(le=100), Key(("n_epochs", "update_epochs"), changes_shapes=True)] = 4
    """Passes over each round."""

    def fill_defaults(self, setup: Setup) -> None:
        """Turns a minibatch in steps into windows, and shortens the default window if that is needed."""
        if self.minibatch_size:
            self.rollout_steps = self.rollout_steps or self.rollout_windows * self.sequence_length * setup.agents
            self._fit_windows(self.minibatch_size)
        self.batch_size = self.batch_size or 8
        super().fill_defaults(setup)

    def _fit_windows(self, steps: int) -> None:
        if "sequence_length" not in self.model_fields_set:
            fitting = [length for length in range(8, self.sequence_length + 1) if steps % length == 0]
            self.sequence_length = max(fitting, default=min(steps, self.sequence_length))
        windows, left_over = divmod(steps, self.sequence_length)
        if left_over:
            raise ValueError(
                f"algorithm.minibatch_size ({steps}) must be a multiple of algorithm.sequence_length "
                f"({self.sequence_length}), such as {(windows + 1) * self.sequence_length}"
            )
        if self.batch_size not in (None, windows):
            raise ValueError(
                f"algorithm.minibatch_size ({steps} steps) and algorithm.batch_size ({self.batch_size} windows of "
                f"{self.sequence_length} steps) disagree; give only one of them"
            )
        self.batch_size = windows
