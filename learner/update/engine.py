"""Runs any algorithm's updates: gradients, Adam, target networks, the device, and the state that all these have."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from common.config.algorithms import RoundsConfig
from common.data.codec import Columns
from common.errors import InputError
from learner.algorithms.base import Algorithm
from learner.data.batch import Tensors
from learner.data.minibatches import into_batches
from learner.update.step import Result, Step


class Report(NamedTuple):
    metrics: Tensors
    """From the last update. They stay tensors, since reading one makes a GPU wait."""
    feedback: Columns
    """For replay, with a row for each window of every batch."""

    @classmethod
    def of(cls, metrics: Tensors, feedback: Tensors) -> "Report":
        return cls(metrics, {name: values.flatten(0, 1).cpu().numpy() for name, values in feedback.items()})


def choose_device(name: str) -> torch.device:
    name = name.strip().lower()
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device("cpu")
    index = name.partition(":")[2] or "0"
    if not index.isdigit() or int(index) >= torch.cuda.device_count():
        raise InputError(f"--device {name}: torch finds {torch.cuda.device_count()} CUDA devices here; use cpu or auto")
    return torch.device("cuda", int(index))


class Engine:
    def __init__(self, algorithm: Algorithm, device: torch.device) -> None:
        self.algorithm, self.device = algorithm.to(device), device
        self.step = Step(self.algorithm)
        self.faster_step: Callable[[Tensors], Result] | None = None
        self.updates = 0
        self.untrained = True
        """It has neither been updated nor been given weights."""

    def update(self, batches: Tensors, most: int | None = None) -> Report:
        """Columns are [batches, batch size, ...]. It makes an update for each, or for a round as many as that needs."""
        return Report.of(*self.run_steps(self.prepare(batches, most)))

    def run_steps(self, columns: Tensors) -> Result:
        """On prepared batches. The feedback is [batches, batch size, ...]."""
        is_usual = columns["valid"].shape[1] == self.algorithm.config.batch_size
        step = self.faster_step if self.faster_step and is_usual else self.step
        results = [
            step(dict(zip(columns, batch, strict=True)))
            for batch in zip(*(column.unbind() for column in columns.values()), strict=True)
        ]
        self.updates += len(results)
        feedback = {name: torch.stack([result.feedback[name] for result in results]) for name in results[0].feedback}
        return Result(results[-1].metrics, feedback)

    def state(self) -> Columns:
        tensors = {f"networks/{name}": tensor for name, tensor in self.algorithm.state_dict().items()}
        tensors |= self.step.optimiser_state() | {"random/cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            tensors["random/cuda"] = torch.cuda.get_rng_state(self.device)
        state = {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        return state | {"updates": np.array(self.updates), "untrained": np.array(self.untrained)}

    def load_weights(self, state: Columns) -> None:
        self._copy(state, {f"networks/{name}": tensor for name, tensor in self.algorithm.state_dict().items()})
        self.untrained = bool(state["untrained"])

    def load(self, state: Columns) -> None:
        self.load_weights(state)
        self._copy(state, self.step.optimiser_state())
        self.updates = int(state["updates"])
        if "random/cpu" in state:
            torch.set_rng_state(torch.tensor(state["random/cpu"]))
        if self.device.type == "cuda" and "random/cuda" in state:
            torch.cuda.set_rng_state(torch.tensor(state["random/cuda"]), self.device)

    def prepare(self, batches: Tensors, most: int | None = None) -> Tensors:
        """What is done once for all of a message's batches: the normaliser, rates, reward scale and weights."""
        columns = {name: column[:most].to(self.device, non_blocking=True) for name, column in batches.items()}
        config, inputs = self.algorithm.config, self.algorithm.inputs
        trained = slice(config.window.burn_in, config.window.burn_in + config.window.trained)
        real = columns["valid"][:, :, 1:][:, :, trained] if config.window.trained > 1 else slice(None)
        inputs.observe({name: columns[name][:, :, trained][real] for name in inputs.normalized})
        self.algorithm.settings.anneal(self.updates)
        if config.env.reward_scale != 1:
            columns["reward"] = columns["reward"] * config.env.reward_scale
        if self.untrained:
            first = config.window.burn_in + 1
            self.algorithm.calibrate(
                columns["reward"][..., first:][columns["valid"][..., first:]], columns["terminal"].sum()
            )
            self.untrained = False
        if (odds := columns.pop("odds", None)) is not None:
            beta = config.replay.beta + (1 - config.replay.beta) * min(1, self.updates / config.replay.beta_updates)
            columns["weight"] = (odds / odds.amin(1, keepdim=True)) ** -beta
        if isinstance(config.algorithm, RoundsConfig):
            return {name: column[:most] for name, column in into_batches(columns, config).items()}
        return columns

    @staticmethod
    def _copy(saved: Columns, tensors: Mapping[str, Tensor]) -> None:
        """In place, since the update holds these very tensors."""
        for name, tensor in tensors.items():
            if name not in saved or saved[name].shape != tuple(tensor.shape):
                found = list(saved[name].shape) if name in saved else "nothing"
                raise InputError(
                    f"the checkpoint is of another network: for {name} {list(tensor.shape)} it has {found}"
                )
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name]))
