"""One whole update of an algorithm, in ordinary eager torch."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from learner.algorithms.base import Algorithm, Shaping
from learner.data.batch import Batch, Tensors
from learner.update import gating

BETAS = (0.9, 0.999)
EPSILON = 1e-8
_RMS_DECAY, _RMS_EPSILON = 0.99, 1e-5


class Result(NamedTuple):
    metrics: Tensors
    feedback: Tensors


class Group(NamedTuple):
    """Parameters that one loss trains, with Adam's state for them."""

    names: list[str]
    parameters: list[Tensor]
    means: list[Tensor]
    squares: list[Tensor]
    counts: Tensor
    """Adam wants one for each parameter, though they are all equal."""
    rate: str


class Step:
    """Uses Adam's functional form: the optimiser class would import the compiler, which takes seconds."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self.combine: Callable[[list[Tensor], Tensors], None] | None = None
        """Changes gradients in place, given the batch, to join them with other processes'."""
        names = {parameter: name for name, parameter in algorithm.named_parameters()}
        self.groups: dict[str, Group] = {}
        for group, modules in algorithm.groups().items():
            parameters = [each for module in modules for each in module.parameters() if each.requires_grad]
            own_rate = f"{group.partition('_')[0]}_learning_rate"
            self.groups[group] = Group(
                [names[parameter] for parameter in parameters],
                list(parameters),
                [torch.zeros_like(parameter) for parameter in parameters],
                [torch.zeros_like(parameter) for parameter in parameters],
                parameters[0].new_zeros(len(parameters)),
                own_rate if hasattr(algorithm.settings, own_rate) else "learning_rate",
            )
        pairs = [
            pair
            for target, followed in algorithm.targets()
            for pair in zip(target.parameters(), followed.parameters(), strict=True)
        ]
        self._trunk: list[Tensor] = [each for each in algorithm.trunk.parameters() if each.requires_grad]
        self._uses_rmsprop = getattr(algorithm.config.algorithm, "optimizer", "adam") == "rmsprop"
        self._since_copy = algorithm.settings["gamma"].new_zeros(())
        self._targets: list[Tensor] = [target for target, _ in pairs]
        self._followed: list[Tensor] = [followed for _, followed in pairs]

    def optimiser_state(self) -> Tensors:
        return {"optimiser/since_copy": self._since_copy} | {
            f"optimiser/{name}/{kind}": tensor
            for group in self.groups.values()
            for kind, tensors in (("mean", group.means), ("square", group.squares), ("count", list(group.counts)))
            for name, tensor in zip(group.names, tensors, strict=True)
        }

    def tensors(self) -> list[Tensor]:
        """All that an update reads or changes, in a fixed order."""
        adam_state = (each for group in self.groups.values() for each in (*group.means, *group.squares, group.counts))
        return [*self._algorithm.parameters(), *self._algorithm.buffers(), *adam_state, self._since_copy]

    def __call__(self, columns: Tensors) -> Result:
        algorithm, settings = self._algorithm, self._algorithm.settings
        with self._precision():
            losses, metrics, feedback, shaping = algorithm(Batch(columns, algorithm.config.window))
        # Every gradient is taken before any parameter moves, since the losses share networks.
        gradients, pulls = {}, {}
        for name, loss in losses.items():
            own = self.groups[name].parameters
            inputs = own + self._trunk if name in shaping else own
            found = list(torch.autograd.grad(loss, inputs, retain_graph=bool(shaping), materialize_grads=True))
            found = [each.clone() for each in found] if self.combine else found
            gradients[name], pulls[name] = found[: len(own)], found[len(own) :]
        with torch.no_grad():
            if self.combine:
                self.combine([each for group in (*gradients.values(), *pulls.values()) for each in group], columns)
            if shaping:
                metrics |= self._shape_trunk(gradients["critic"], pulls, shaping)
            for name, group in self.groups.items():
                descend = self._descend_by_rmsprop if self._uses_rmsprop else self._descend
                descend(group, self._clipped(gradients[name]), settings[group.rate])
            if self._targets:
                self._follow(self._tau())
        return Result(metrics | {f"{name}_loss": loss.detach() for name, loss in losses.items()}, feedback)

    def _shape_trunk(
        self, critic: list[Tensor], pulls: dict[str, list[Tensor]], shaping: Mapping[str, Shaping]
    ) -> Tensors:
        """The trunk's gradients are the first of the critic's. Says, for each loss, whether it passed the gate."""
        main = critic[: len(self._trunk)]
        multiples = {name: gating.share(main, pulls[name], *how) for name, how in shaping.items()}
        for name, multiple in multiples.items():
            critic[: len(main)] = [total + multiple * pull for total, pull in zip(critic, pulls[name], strict=False)]
        return {f"{name}_admitted": (multiple > 0).float() for name, multiple in multiples.items()}

    def _tau(self) -> Tensor:
        settings = self._algorithm.settings
        if not hasattr(settings, "target_every"):
            return settings["tau"]
        self._since_copy.copy_((self._since_copy + 1) % settings["target_every"])
        return (self._since_copy == 0).float()

    def _precision(self) -> AbstractContextManager[object]:
        if self._algorithm.config.learner.precision == "float32":
            return nullcontext()
        return torch.autocast(self._algorithm.settings["gamma"].device.type, torch.bfloat16, cache_enabled=False)

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        if self._algorithm.config.algorithm.max_gradient_norm is None:
            return gradients
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        scale = (self._algorithm.settings["max_gradient_norm"] / (norm + 1e-6)).clamp(max=1)
        return [gradient * scale for gradient in gradients]

    def _descend(self, group: Group, gradients: list[Tensor], rate: Tensor) -> None:
        adam(
            group.parameters,
            [gradient.contiguous() for gradient in gradients],  # the fused kernel ignores strides
            group.means,
            group.squares,
            [],
            list(group.counts.unbind()),
            fused=True,
            amsgrad=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=rate,
            weight_decay=0,
            eps=EPSILON,
            maximize=False,
        )

    def _descend_by_rmsprop(self, group: Group, gradients: list[Tensor], rate: Tensor) -> None:
        """With Adam's correction for the start, without which the first steps are ten times too long."""
        correction = 1 - _RMS_DECAY ** (group.counts[0] + 1)
        for parameter, gradient, square in zip(group.parameters, gradients, group.squares, strict=True):
            square.add_((1 - _RMS_DECAY) * (gradient * gradient - square))
            parameter.sub_(rate * gradient / ((square / correction).sqrt() + _RMS_EPSILON))
        group.counts.add_(1)

    def _follow(self, tau: Tensor) -> None:
        torch._foreach_lerp_(self._targets, self._followed, [tau] * len(self._targets))
