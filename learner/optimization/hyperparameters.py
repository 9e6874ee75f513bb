"""An algorithm's numbers, in a form that can change while it trains."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms.base import ANNEALED_TO
from common.errors import suggest


class Hyperparameters(nn.Module):
    """Every number in the `algorithm` section, as a scalar tensor: `hyperparameters["gamma"]`.

    A compiled update takes these tensors as inputs, so a change by evolution or a schedule reaches it at once.
    The numbers of an auxiliary are named after its section, as `rnd_bonus` is.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.names_read: set[str] = set()
        """The names that have been asked for."""
        self._given = _numbers(config, {})
        for name, value in self._given.items():
            # register_buffer would refuse a key that is also a method's name, such as `anneal` or `train`.
            self._buffers[name] = torch.tensor(value)
            self._non_persistent_buffers_set.add(name)

    def __getitem__(self, name: str) -> Tensor:
        value = self.get(name)
        if value is None:
            raise KeyError(f"the hyperparameter {name!r} is unset, or not a number; {suggest(name, self._given)}")
        return value

    def __getattr__(self, name: str) -> Any:
        return self[name] if name in self.__dict__.get("_buffers", ()) else super().__getattr__(name)

    def get(self, name: str) -> Tensor | None:
        """Gives a hyperparameter, or None if it is unset."""
        self.names_read.add(name)
        return self._buffers.get(name)

    def change_to(self, config: Config, current: Mapping[str, float] | None = None) -> None:
        """Takes a config's values in place, with the `current` values of some dotted keys laid over them."""
        self._given = _numbers(config, current or {})
        for name, value in self._given.items():
            cast(Tensor, self._buffers[name]).fill_(value)

    def anneal(self, updates: int) -> None:
        """Sets each learning rate to what `anneal_updates` leaves of it after this many updates."""
        length = self._given.get("anneal_updates")
        if not length:
            return
        share = 1 - (1 - ANNEALED_TO) * min(1, updates / length)
        for name, value in self._given.items():
            if _is_learning_rate(name):
                self[name].fill_(share * value)

    def include_in_state(self) -> None:
        """Makes them part of the state dict, so that an exported graph takes those that it reads as variables."""
        self._non_persistent_buffers_set.clear()


def _is_learning_rate(name: str) -> bool:
    return name == "learning_rate" or name.endswith("_learning_rate")


def _numbers(config: Config, current: Mapping[str, float]) -> dict[str, float]:
    facts = config.algorithm.key_facts()
    # The evolver applies the refinements through the other numbers, so one build serves with and without them.
    refinements = {name for name, key in facts.items() if key.is_refinement}
    values = {"burn_in": 0} | {name: value for name, value in config.algorithm if name not in refinements}
    for section_name, section in config.auxiliaries().items():
        values |= {f"{section_name}_{name}": value for name, value in section}
    if config.demonstrations.path:
        values["demonstrations_cloning_weight"] = config.demonstrations.cloning_weight or 0.0
    for key, value in current.items():
        if not key.startswith("actor."):
            values[key.removeprefix("algorithm.").replace(".", "_")] = value
    for name, value in values.items():
        if value is None and _is_learning_rate(name):
            values[name] = values["learning_rate"]
    return {name: float(value) for name, value in values.items() if type(value) in (int, float)}
