"""Trains the encoder on augmented views of its images: ATC (Stooke et al. 2021) and BYOL (Grill et al. 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from learner.auxiliaries.base import Auxiliary, AuxiliaryOutput, Host
from learner.data.batch import Batch, Tensors
from learner.losses.representation import contrastive_loss, cosine_loss
from learner.networks.augmentation import Augmentation
from learner.networks.layers import frozen_copy, mlp
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import AuxiliaryWeight

_EMBEDDING = 64
_TEMPERATURE = 0.1


class Views(Auxiliary):
    """Embeds two augmented views. The second goes through the target encoder. In ATC it is of the next observation."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        host.trunk.require_weights("views")
        options = host.config.views
        self._is_contrastive = options.method == "atc"
        images = {name: shape for name, shape in host.trunk.shapes.items() if len(shape) == 3}
        self._images = list(images)
        self.augmentations = nn.ModuleList(
            parts.augmentation(shape) or Augmentation(options.shift, options.noise > 0) for shape in images.values()
        )
        self.projector = parts.model("projector", host.trunk.encoded_size, _EMBEDDING)
        self.target_projector = frozen_copy(self.projector)
        self.predictor = mlp(_EMBEDDING, [2 * _EMBEDDING], _EMBEDDING, layer_norm=True)

    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives the projector and the predictor."""
        return {"views": [self.projector, self.predictor]}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Pairs the target projector with the projector."""
        return [(self.target_projector, self.projector)]

    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives the loss between the two views, and with `q_agreement` one for the critics."""
        assert host.target_trunk is not None

        def view(ahead: int = 0) -> Tensors:
            rows = {name: batch.trained(batch.observations(name)[:, ahead:]) for name in host.inputs.shapes}
            return self._augmented(host.inputs(rows), host.hyperparameters["views_noise"])

        first = host.trunk.encode(view())
        embedded = self.projector(first).float()
        guess = functional.normalize(embedded + self.predictor(embedded), dim=1)
        with torch.no_grad():
            second = view(ahead=1 if self._is_contrastive else 0)
            wanted = self.target_projector(host.target_trunk.encode(second)).float()
            # With the batch's mean taken out, one embedding for everything is no solution.
            wanted = functional.normalize(wanted - wanted.mean(0), dim=1)
        similarity = (guess * wanted).sum(1)
        loss = contrastive_loss(guess, wanted, _TEMPERATURE) if self._is_contrastive else cosine_loss(guess, wanted)
        losses = {"views": batch.mean(loss)}
        metrics = {
            "views_similarity": batch.mean(similarity),
            "views_spread": (guess - guess.mean(0)).square().sum(1).mean(),
        }
        if host.config.views.q_agreement:
            metrics["q_disagreement"] = self._disagreement(host, batch, features, first, view)
            losses["critic"] = host.hyperparameters["views_q_agreement"] * metrics["q_disagreement"]
        weight = AuxiliaryWeight(host.hyperparameters["views_weight"], host.config.views.gate)
        return AuxiliaryOutput(losses, metrics, weights={"views": weight})

    def _augmented(self, observation: Tensors, noise: Tensor) -> Tensors:
        for name, augment in zip(self._images, self.augmentations, strict=True):
            images = observation[name]
            observation[name] = augment(images, noise) if isinstance(augment, Augmentation) else augment(images)
        return observation

    @staticmethod
    def _disagreement(
        host: Host, batch: Batch, features: Features, first: Tensor, view: Callable[[], Tensors]
    ) -> Tensor:
        remembered = features.trained[:, first.shape[1] :].detach()
        taken = host.taken_actions(batch)
        views = (first, host.trunk.encode(view()))
        one, other = (host.q_values(torch.cat([encoded, remembered], dim=1), taken) for encoded in views)
        return batch.mean((one - other).square().mean(0))
