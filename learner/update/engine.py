"""Runs any algorithm's updates on the batches that replay delivers, and saves and loads all the state that they use."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from common.data.codec import Columns
from common.data.extra_windows import DEMONSTRATED, without_extra
from common.errors import InputError
from learner.algorithms.base import Algorithm
from learner.data.batch import Batch, Tensors
from learner.data.demonstrations import carrying, demonstrated_rows, mixed, windows_of
from learner.data.minibatches import Batches
from learner.networks.modes import in_mode, mode_dependent
from learner.update.observing import observe
from learner.update.step import Result, UpdateStep

_BATCHES_FOR_STATISTICS = 4
FRESH_CRITICS = "fresh_critics"
"""A state has this key while its critics have yet to be given their unit, though its policy is trained."""
_REWARD_SCALER = "networks/reward_scaler."


class Report(NamedTuple):
    """What came of one message's updates."""

    metrics: Tensors
    """The mean of each over those updates. They stay tensors, since reading one makes a GPU wait."""
    replay_updates: Columns
    """For replay, with a row for each window of every batch."""


class UpdateLoop(Protocol):
    """Makes all of a message's updates in one call."""

    def can_watch(self, limits: Tensors) -> bool:
        """Says whether it can end a round by these metrics."""

    def __call__(self, batches: Batches, limits: Tensors, must_stop: Callable[[], bool]) -> Result:
        """Updates on each batch, until a metric is over its limit or `must_stop`, which it asks now and then, says so.

        Each output gets a row for each update made.
        """


class Engine:
    """Holds an algorithm on its device, with its optimisers.

    An on-policy algorithm compares its policy with the actors', so during its updates it must be the same function as
    theirs. Its networks therefore stay in evaluation mode, and running statistics move only after the updates.
    """

    def __init__(self, algorithm: Algorithm, device: torch.device) -> None:
        self.algorithm = algorithm.to(device)
        self.device = device
        self.step = UpdateStep(algorithm)
        self.faster_step: Callable[[Tensors], Result] | None = None
        """A compiled form of `step`, once there is one."""
        self.faster_loop: UpdateLoop | None = None
        """A compiled loop over `faster_step`, if that needs nothing of Python."""
        self.must_stop: Callable[[], bool] = lambda: False
        """Says whether to give up the rest of a round, which may take longer than a stop waits."""
        self.reward_scale = algorithm.config.env.reward_scale
        """The member's own, which evolution may change."""
        self.updates = 0
        self.untrained = True
        """Whether it has neither been updated nor been given weights."""
        self._has_fresh_critics = False  # it was given a cloned policy, and has not been updated since
        self._demonstrated = demonstrated_rows(algorithm.config)
        self._batch_norms: list[torch.nn.Module] = []
        if algorithm.needs.on_policy:
            held = set(algorithm.mode_dependent) - set(mode_dependent(algorithm.auxiliaries))
            self._batch_norms = [each for each in held if each.training and list(each.buffers(recurse=False))]
            for module in held:
                module.training = False

    def update(self, delivered: Tensors, most: int | None = None) -> Report:
        """Makes an update for each of [batches, batch size, ...], or those that a round takes, up to `most`."""
        delivered = {name: column[:most].to(self.device, non_blocking=True) for name, column in delivered.items()}
        metrics, replay_updates = self.run_steps(self.batches_of(delivered).first(most))
        shown = windows_of(DEMONSTRATED, delivered)
        if self.algorithm.needs.on_policy:
            own = without_extra(delivered)
            for columns in filter(None, (own, shown)):
                observe(self.algorithm, columns)
            self._update_batch_norms(own, shown)
        elif shown:  # only the table's own windows have priorities
            is_own = ~self._demonstrated
            replay_updates = {name: each[:, is_own] for name, each in replay_updates.items() if is_own.any()}
        return Report(metrics, {name: each.flatten(0, 1).cpu().numpy() for name, each in replay_updates.items()})

    def prepare(self, delivered: Tensors) -> Tensors:
        """Gives `batches_of` a message as [updates, batch size, ...], for checks and tests."""
        return self.batches_of(delivered).all_at_once()

    def batches_of(self, delivered: Tensors) -> Batches:
        """Does what is needed once for all of a message's batches, and gives the batches to update on."""
        algorithm, columns = self.algorithm, without_extra(delivered)
        needs = algorithm.needs
        shown = windows_of(DEMONSTRATED, delivered)
        if not needs.on_policy:
            columns = mixed(columns, shown, self._demonstrated) if shown else columns
            observe(algorithm, columns)
        algorithm.hyperparameters.anneal(self.updates)
        columns["reward"] = self._scaled_rewards(columns)
        self.untrained = False
        self._has_fresh_critics = False
        if "odds" in columns:  # each window's sampling probability, over the uniform one
            columns["weight"] = self._importance_weights(columns.pop("odds"))
        if needs.table == "rounds":
            columns = algorithm.prepare_round(columns)
        if shown and needs.on_policy:
            columns = carrying(columns, shown, algorithm.config)
        if needs.table == "rounds":
            return Batches.of_round(columns, algorithm.minibatches(columns["valid"].shape[1]))
        return Batches(columns)

    def run_steps(self, batches: Batches) -> Result:
        """Updates on prepared batches. The updates for replay come back as [batches, batch size, ...]."""
        is_usual_size = batches.batch_size == self.algorithm.needs.batch_size
        limits = self._round_limits()
        if self.faster_loop and is_usual_size and limits is not None and self.faster_loop.can_watch(limits):
            metrics, replay_updates = self.faster_loop(batches, limits, self.must_stop)
        else:
            step = self.faster_step if self.faster_step and is_usual_size else self.step
            metrics, replay_updates = self._one_by_one(step, batches)
        table = torch.stack(list(metrics.values()))
        self.updates += table.shape[1]
        return Result(dict(zip(metrics, table.mean(1), strict=True)), replay_updates)

    def ends_round(self, metrics: Tensors) -> bool:
        """Says whether to make no more updates on this round."""
        return self.must_stop() or self.algorithm.ends_round(metrics)

    def shrink_values(self, ratio: float) -> None:
        """Multiplies what the critics have learned by the ratio by which the rewards' factor has just fallen."""
        self.algorithm.shrink_values(ratio)

    def state(self) -> Columns:
        """Gives a copy of all that a checkpoint must hold."""
        tensors = self._weights() | self.step.optimizer_state() | {"random/cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state(self.device)
        state = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        if self._has_fresh_critics:
            state[FRESH_CRITICS] = np.array(True)
        return state | {"updates": np.array(self.updates), "untrained": np.array(self.untrained)}

    def trained_keys(self) -> dict[str, list[str]]:
        """Gives the key in `state` of each trained parameter, with those of its copies in target networks."""
        keys: dict[Tensor, str] = {each: f"networks/{name}" for name, each in self.algorithm.named_parameters()}
        copies = defaultdict(list)
        for target, online in self.step.targets.weights:
            copies[online].append(keys[target])
        trained = (parameter for group in self.step.groups.values() for parameter in group.state.parameters)
        return {keys[parameter]: copies[parameter] for parameter in trained}

    def load_weights(self, state: Columns) -> None:
        """Takes the networks from a state, and leaves the optimisers and counters as they are."""
        weights = self._weights()
        if (scaler := self.algorithm.reward_scaler) and f"{_REWARD_SCALER}factor" not in state:
            scaler.take_as_chosen()
            weights = {name: tensor for name, tensor in weights.items() if not name.startswith(_REWARD_SCALER)}
        # Networks that were trained without `network.damp_sparse_inputs` start from the scales that they had.
        undamped = {name: np.ones(each.shape) for name, each in weights.items() if name.endswith(".nonzero_share")}
        _copy_into(weights, undamped | state)
        self.untrained = bool(state["untrained"])
        self._has_fresh_critics = FRESH_CRITICS in state

    def load(self, state: Columns) -> None:
        """Takes a whole state."""
        self.load_weights(state)
        _copy_into(self.step.optimizer_state(), state)
        self.updates = int(state["updates"])
        self.algorithm.update_count.fill_(self.updates)
        if "random/cpu" in state:
            torch.set_rng_state(torch.tensor(state["random/cpu"]))
        if self.device.type == "cuda" and "random/cuda" in state:
            torch.cuda.set_rng_state(torch.tensor(state["random/cuda"]), self.device)

    def _one_by_one(self, step: Callable[[Tensors], Result], batches: Batches) -> Result:
        """Each output gets a row for each update made."""
        in_rounds = self.algorithm.needs.table == "rounds"
        results = []
        for batch in batches:
            results.append(step(batch))
            if in_rounds and self.ends_round(results[-1].metrics):
                break
        return Result(_stacked([each.metrics for each in results]), _stacked([each.replay_updates for each in results]))

    def _round_limits(self) -> Tensors | None:
        """Gives the metrics' limits that end these updates early, or None if only Python can tell when they end."""
        algorithm = self.algorithm
        if algorithm.needs.table != "rounds":
            return {}
        is_own_rule = getattr(algorithm.ends_round, "__func__", None) is not Algorithm.ends_round
        return None if is_own_rule else algorithm.round_limits()

    def _weights(self) -> Tensors:
        return {f"networks/{name}": tensor for name, tensor in self.algorithm.state_dict().items()}

    def _scaled_rewards(self, columns: Tensors) -> Tensor:
        """Gives the rewards to train on. The critics' unit is set from the first, and again if their factor falls."""
        algorithm = self.algorithm
        rewards = columns["reward"]
        if limit := algorithm.config.env.clip_rewards:
            rewards = rewards.clamp(-limit, limit)
        if self.reward_scale != 1:
            rewards = rewards * self.reward_scale
        gail = algorithm.config.gail
        if gail.is_on:
            rewards = rewards * gail.reward_weight
        steps = slice(algorithm.needs.window.burn_in + 1, None)
        valid = columns["valid"][..., steps]
        must_calibrate = self.untrained or self._has_fresh_critics
        if scaler := algorithm.reward_scaler:
            had_rewards = bool(scaler.count)
            ratio = scaler.observe(rewards[..., steps] * valid)
            rewards = rewards * scaler.factor
            if had_rewards and ratio != 1:
                self.shrink_values(ratio)
                must_calibrate = True
        if must_calibrate:
            algorithm.calibrate(rewards[..., steps][valid].abs() + gail.strength, columns["terminal"].sum())
        return rewards

    def _update_batch_norms(self, delivered: Tensors, shown: Tensors) -> None:
        """Runs some of the windows through the networks once more, only to move their running statistics."""
        if not self._batch_norms:
            return
        needs = self.algorithm.needs
        delivered = carrying(delivered, shown, self.algorithm.config) if shown else delivered
        chosen = torch.randperm(delivered["valid"].shape[1])[: _BATCHES_FOR_STATISTICS * needs.batch_size]
        with torch.no_grad(), in_mode(self._batch_norms, training=True):
            self.algorithm(Batch({name: column[0, chosen] for name, column in delivered.items()}, needs.window))

    def _importance_weights(self, probabilities: Tensor) -> Tensor:
        """(p / min p)^-beta within each batch, as beta rises to 1 (Schaul et al. 2016)."""
        replay = self.algorithm.config.replay
        beta = replay.beta + (1 - replay.beta) * min(1, self.updates / replay.beta_updates)
        return (probabilities / probabilities.amin(1, keepdim=True)) ** -beta


def _stacked(outputs: list[Tensors]) -> Tensors:
    return {name: torch.stack([each[name] for each in outputs]) for name in outputs[0]}


def _copy_into(tensors: Mapping[str, Tensor], saved: Columns) -> None:
    """In place, since the update holds these very tensors."""
    for name, tensor in tensors.items():
        if name not in saved or saved[name].shape != tuple(tensor.shape):
            found = list(saved[name].shape) if name in saved else "nothing"
            raise InputError(f"the checkpoint is of another network: for {name} {list(tensor.shape)} it has {found}")
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(saved[name]))
