"""Trains the trunk to hold what predicts the next features, the reward and the observation itself."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from learner.algorithms.base import Shaping
from learner.auxiliaries.base import Addition, Auxiliary
from learner.data.batch import Batch
from learner.networks.parts import Parts
from learner.networks.trunk import Features

if TYPE_CHECKING:
    from learner.algorithms.q_learning import QLearning


class Prediction(Auxiliary):
    def __init__(self, algorithm: "QLearning", parts: Parts) -> None:
        super().__init__()
        algorithm.trunk.require_weights("prediction")
        options, features = algorithm.config.prediction, algorithm.trunk.size
        inputs = features + algorithm.spec.action_size
        self.transition = parts.model("transition", inputs, 2 * features) if options.transition else None
        self.reward = parts.model("reward", inputs, 1) if options.reward else None
        shapes = algorithm.inputs.shapes.values() if options.observation else ()
        self.decoders = nn.ModuleList(parts.decoder(features, shape) for shape in shapes)

    def groups(self) -> dict[str, list[nn.Module]]:
        models = {"transition": self.transition, "reward": self.reward, "observation": self.decoders or None}
        return {f"prediction_{name}": [model] for name, model in models.items() if model is not None}

    def forward(self, algorithm: "QLearning", batch: Batch, online: Features) -> Addition:
        inputs, errors = algorithm.taken(batch, batch.trained).beside(online.trained), {}
        if self.transition is not None:
            following = 1 + torch.arange(batch.window.trained, device=inputs.device).expand(len(batch.valid), -1)
            with torch.no_grad():
                after = online.at(following).detach()
            mean, log_std = self.transition(inputs).float().chunk(2, dim=1)
            errors["transition"] = _gaussian_loss(mean, log_std, after, algorithm.settings["prediction_kl_weight"])
        if self.reward is not None:
            errors["reward"] = (self.reward(inputs)[:, 0].float() - batch.trained(batch.steps("reward"))).square()
        if self.decoders:
            pairs = self.reconstruct(algorithm, batch, online).values()
            errors["observation"] = torch.stack(
                [(real - made).square().flatten(1).mean(1) for real, made in pairs]
            ).sum(0)
        losses = {f"prediction_{name}": batch.mean(error) for name, error in errors.items()}
        shaping = Shaping(algorithm.settings["prediction_weight"], algorithm.config.prediction.gate)
        return Addition(losses, {}, shaping=dict.fromkeys(losses, shaping))

    def reconstruct(self, algorithm: "QLearning", batch: Batch, online: Features) -> dict[str, tuple[Tensor, Tensor]]:
        """Each part of the trained steps' observations, those hidden from the policy too, with its reconstruction."""
        real = algorithm.inputs({name: batch.trained(batch.observations(name)) for name in algorithm.inputs.shapes})
        made = (decoder(online.trained).float() for decoder in self.decoders)
        return dict(zip(real, zip(real.values(), made, strict=True), strict=True))


def _gaussian_loss(mean: Tensor, log_std: Tensor, value: Tensor, kl_weight: Tensor) -> Tensor:
    """[N]: the negative log-likelihood, and the divergence from a standard normal, for each dimension."""
    log_std = 3 * (log_std / 3).tanh()
    variance = (2 * log_std).exp()
    surprise = (value - mean).square() / variance / 2 + log_std
    divergence = (mean.square() + variance - 1) / 2 - log_std
    return (surprise + kl_weight * divergence).mean(1)
