"""Trains the trunk to hold what predicts the next features, the reward and the observation itself."""

import torch
from torch import Tensor, nn

from learner.auxiliaries.base import Auxiliary, AuxiliaryOutput, Host
from learner.data.batch import Batch
from learner.losses.representation import gaussian_model_loss
from learner.networks.parts import Parts
from learner.networks.trunk import Features
from learner.optimization.groups import AuxiliaryWeight


class Prediction(Auxiliary):
    """Up to three models that read the trunk's features, and whose losses also train the trunk."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        host.trunk.require_weights("prediction")
        options, features = host.config.prediction, host.trunk.size
        inputs = features + host.spec.action_size
        self.transition = parts.model("transition", inputs, 2 * features) if options.transition else None
        self.reward = parts.model("reward", inputs, 1) if options.reward else None
        shapes = host.inputs.shapes.values() if options.observation else ()
        self.decoders = nn.ModuleList(parts.decoder(features, shape) for shape in shapes)

    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives each model that is switched on."""
        models = {"transition": self.transition, "reward": self.reward, "observation": self.decoders or None}
        return {f"prediction_{name}": [model] for name, model in models.items() if model is not None}

    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives each model's loss."""
        inputs = host.taken_actions(batch).beside(features.trained)
        errors = {}
        if self.transition is not None:
            following = 1 + torch.arange(batch.window.trained, device=inputs.device).expand(len(batch.valid), -1)
            with torch.no_grad(), host.evaluation_mode():
                after = features.at(following).detach()
            mean, log_std = self.transition(inputs).float().chunk(2, dim=1)
            errors["transition"] = gaussian_model_loss(
                mean, log_std, after, host.hyperparameters["prediction_kl_weight"]
            )
        if self.reward is not None:
            errors["reward"] = (self.reward(inputs)[:, 0].float() - batch.trained(batch.steps("reward"))).square()
        if self.decoders:
            pairs = self.reconstruct(host, batch, features).values()
            errors["observation"] = torch.stack(
                [(real - made).square().flatten(1).mean(1) for real, made in pairs]
            ).sum(0)
        losses = {f"prediction_{name}": batch.mean(error) for name, error in errors.items()}
        weight = AuxiliaryWeight(host.hyperparameters["prediction_weight"], host.config.prediction.gate)
        return AuxiliaryOutput(losses, {}, weights=dict.fromkeys(losses, weight))

    def reconstruct(self, host: Host, batch: Batch, features: Features) -> dict[str, tuple[Tensor, Tensor]]:
        """Pairs each part of the trained observations, hidden ones too, with its reconstruction."""
        real = host.inputs({name: batch.trained(batch.observations(name)) for name in host.inputs.shapes})
        made = (decoder(features.trained).float() for decoder in self.decoders)
        return dict(zip(real, zip(real.values(), made, strict=True), strict=True))
