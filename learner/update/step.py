"""One whole update of an algorithm: its losses, their gradients, the optimisers' steps and the targets' steps."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from learner.algorithms.base import Algorithm
from learner.data.batch import Batch, Tensors
from learner.optimization.gating import auxiliary_multiple
from learner.optimization.groups import AuxiliaryWeight, Losses
from learner.update.groups import trained_groups
from learner.update.targets import Targets

Gradients = dict[str, list[Tensor]]
"""By group."""


class Result(NamedTuple):
    """What an update reports."""

    metrics: Tensors
    replay_updates: Tensors


class UpdateStep:
    """Runs in eager torch. With `eager=False` it uses only elementary operations, for a compiler to trace and fuse."""

    def __init__(self, algorithm: Algorithm, eager: bool = True) -> None:
        self._algorithm = algorithm
        self._eager = eager
        self.combine: Callable[[list[Tensor], Tensors], None] | None = None
        """Changes gradients in place, given the batch, to join them with other processes'."""
        self.groups = trained_groups(algorithm)
        self.targets = Targets(algorithm, self.groups)
        self._trunk: list[Tensor] = [each for each in algorithm.trunk.parameters() if each.requires_grad]
        places = {
            parameter: (name, index)
            for name, group in self.groups.items()
            for index, parameter in enumerate(group.state.parameters)
        }
        self._trunk_places = [places[parameter] for parameter in self._trunk]
        self._longest_gradient = algorithm.hyperparameters.get("max_gradient_norm")

    def __call__(self, columns: Tensors) -> Result:
        """Makes one update on one batch."""
        algorithm = self._algorithm
        with self._precision():
            losses: Losses = algorithm(Batch(columns, algorithm.needs.window))

        # Every gradient is taken before any parameter moves, since the losses share networks.
        gradients, in_trunk = self._gradients(losses)
        metrics = losses.metrics | {f"{name}_loss": loss for name, loss in losses.by_group.items()}
        with torch.no_grad():
            metrics = {name: metric.detach() for name, metric in metrics.items()}
            if self.combine:
                self.combine([each for group in (*gradients.values(), *in_trunk.values()) for each in group], columns)
            if in_trunk:
                metrics |= self._add_auxiliary_gradients(gradients, in_trunk, losses.auxiliary_weights)
            algorithm.update_count.add_(1)
            due = self._step_optimizers(gradients)
            self.targets.update(due, self._eager)
            algorithm.after_step()
        return Result(metrics, losses.replay_updates)

    def optimizer_state(self) -> Tensors:
        """Gives what the optimisers and targets remember, under the names that checkpoints use."""
        state = {"optimiser/since_copy": self.targets.since_copy}
        for group in self.groups.values():
            for index, name in enumerate(group.names):
                state[f"optimiser/{name}/mean"] = group.state.means[index]
                state[f"optimiser/{name}/square"] = group.state.squares[index]
                state[f"optimiser/{name}/count"] = group.state.counts[index]
        return state

    def tensors(self) -> list[Tensor]:
        """Gives all that an update reads or changes, in a fixed order."""
        tensors = [*self._algorithm.parameters(), *self._algorithm.buffers(), self.targets.since_copy]
        for group in self.groups.values():
            tensors += [*group.state.means, *group.state.squares, group.state.counts]
        return tensors

    def _gradients(self, losses: Losses) -> tuple[Gradients, Gradients]:
        """Each loss's gradient for its own group and, for the auxiliary losses that train it, for the trunk."""
        gradients, in_trunk = {}, {}
        for position, (name, group) in enumerate(self.groups.items(), start=1):
            own = group.state.parameters
            trains_trunk = name in losses.auxiliary_weights
            found = torch.autograd.grad(
                losses.by_group[name],
                own + self._trunk if trains_trunk else own,
                retain_graph=position < len(self.groups),  # a later loss may share a part of this one's graph
                materialize_grads=True,
            )
            if self.combine:  # it writes to them, and two of them may be one tensor
                found = tuple(gradient.clone() for gradient in found)
            gradients[name] = list(found[: len(own)])
            if trains_trunk:
                in_trunk[name] = list(found[len(own) :])
        return gradients, in_trunk

    def _add_auxiliary_gradients(
        self, gradients: Gradients, in_trunk: Gradients, weights: Mapping[str, AuxiliaryWeight]
    ) -> Tensors:
        """Adds them to the trunk's main gradient. Gives a metric for each that says whether it passed the gate."""
        main = [gradients[group][index] for group, index in self._trunk_places]
        metrics = {}
        for name, auxiliary in in_trunk.items():
            multiple = auxiliary_multiple(main, auxiliary, *weights[name])
            for (group, index), gradient in zip(self._trunk_places, auxiliary, strict=True):
                gradients[group][index] = gradients[group][index] + multiple * gradient
            metrics[f"{name}_admitted"] = (multiple > 0).float()
        return metrics

    def _step_optimizers(self, gradients: Gradients) -> Tensors:
        """Gives 1 or 0 for each group that has a period, by whether it stepped."""
        due = {}
        for name, group in self.groups.items():
            clipped = self._clipped(gradients[name])
            if group.period is not None:
                due[name] = (self._algorithm.update_count % torch.as_tensor(group.period).long() == 0).float()
                group.optimizer.step(group.state, clipped, group.learning_rate, due[name])
            elif self._eager:
                group.optimizer.eager_step(group.state, clipped, group.learning_rate)
            else:
                group.optimizer.step(group.state, clipped, group.learning_rate, 1)
        return due

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        if self._longest_gradient is None:
            return gradients
        if self._eager:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        else:
            norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        scale = (self._longest_gradient / (norm + 1e-6)).clamp(max=1)
        return list(torch._foreach_mul(gradients, scale)) if self._eager else [each * scale for each in gradients]

    def _precision(self) -> AbstractContextManager[object]:
        if self._algorithm.config.learner.precision == "float32":
            return nullcontext()
        return torch.autocast(self._algorithm.update_count.device.type, torch.bfloat16, cache_enabled=False)
