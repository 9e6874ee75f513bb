"""Trains the encoder on augmented views of its images: ATC (Stooke et al. 2021) and BYOL (Grill et al. 2020)."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.algorithms.base import Shaping
from learner.auxiliaries.base import Addition, Auxiliary
from learner.data.batch import Batch, Tensors
from learner.networks.augmentation import Augmentation
from learner.networks.layers import frozen_copy, mlp
from learner.networks.parts import Parts
from learner.networks.trunk import Features

if TYPE_CHECKING:
    from learner.algorithms.q_learning import QLearning

_EMBEDDING = 64
_TEMPERATURE = 0.1


class Views(Auxiliary):
    """The second view goes through the target encoder. In ATC it is of the next observation."""

    def __init__(self, algorithm: "QLearning", parts: Parts) -> None:
        super().__init__()
        algorithm.trunk.require_weights("views")
        options, noise = algorithm.config.views, algorithm.config.views.noise
        self._is_contrastive = options.method == "atc"
        images = {name: shape for name, shape in algorithm.trunk.shapes.items() if len(shape) == 3}
        self._images = list(images)
        self.augmentations = nn.ModuleList(
            parts.augmentation(shape) or Augmentation(options.shift, noise > 0) for shape in images.values()
        )
        self.projector = parts.model("projector", algorithm.trunk.encoded_size, _EMBEDDING)
        self.target_projector = frozen_copy(self.projector)
        self.predictor = mlp(_EMBEDDING, [2 * _EMBEDDING], _EMBEDDING, layer_norm=True)

    def groups(self) -> dict[str, list[nn.Module]]:
        return {"views": [self.projector, self.predictor]}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_projector, self.projector)]

    def forward(self, algorithm: "QLearning", batch: Batch, online: Features) -> Addition:
        def view(ahead: int = 0) -> Tensors:
            rows = {name: batch.trained(batch.observations(name)[:, ahead:]) for name in algorithm.inputs.shapes}
            return self._augmented(algorithm.inputs(rows), algorithm.settings["views_noise"])

        first = algorithm.trunk.encode(view())
        embedded = self.projector(first).float()
        guess = functional.normalize(embedded + self.predictor(embedded), dim=1)
        with torch.no_grad():
            wanted = self.target_projector(algorithm.target_trunk.encode(view(int(self._is_contrastive)))).float()
            # With the batch's mean taken out, one embedding for everything is no solution.
            wanted = functional.normalize(wanted - wanted.mean(0), dim=1)
        similarity = (guess * wanted).sum(1)
        if self._is_contrastive:
            loss = (guess @ wanted.T / _TEMPERATURE).logsumexp(1) - similarity / _TEMPERATURE
        else:
            loss = 2 - 2 * similarity
        losses = {"views": batch.mean(loss)}
        metrics = {
            "views_similarity": batch.mean(similarity),
            "views_spread": (guess - guess.mean(0)).square().sum(1).mean(),
        }
        if algorithm.config.views.q_agreement:
            metrics["q_disagreement"] = self._disagreement(algorithm, batch, online, first, view)
            losses["critic"] = algorithm.settings["views_q_agreement"] * metrics["q_disagreement"]
        shaping = Shaping(algorithm.settings["views_weight"], algorithm.config.views.gate)
        return Addition(losses, metrics, shaping={"views": shaping})

    def _augmented(self, observation: Tensors, noise: Tensor) -> Tensors:
        for name, augment in zip(self._images, self.augmentations, strict=True):
            images = observation[name]
            observation[name] = augment(images, noise) if isinstance(augment, Augmentation) else augment(images)
        return observation

    @staticmethod
    def _disagreement(
        algorithm: "QLearning", batch: Batch, online: Features, first: Tensor, view: Callable[[], Tensors]
    ) -> Tensor:
        remembered, taken = online.trained[:, first.shape[1] :].detach(), algorithm.taken(batch, batch.trained)
        views = (first, algorithm.trunk.encode(view()))
        one, other = (algorithm.critics(torch.cat([encoded, remembered], dim=1), taken) for encoded in views)
        return batch.mean((one - other).square().mean(0))
