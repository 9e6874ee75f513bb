"""Generative adversarial imitation (Ho and Ermon 2016): a step is rewarded for looking like a demonstration's."""

import torch
from torch import Tensor, nn

from learner.auxiliaries.base import Auxiliary, AuxiliaryOutput, Host
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, every_step
from learner.losses.imitation import discriminator_loss, imitation_reward
from learner.networks.parts import Parts
from learner.networks.trunk import Features

_LONGEST_HORIZON = 1000


class Gail(Auxiliary):
    """A discriminator of the encoder's features, the action, and whether the step terminated its episode.

    The reward is positive, so by itself it would pay for never finishing. A terminating step therefore earns its reward
    for ever, as in an absorbing state (Kostrikov et al. 2019). An ending is then worth much if the demonstrations end
    in that way, and nothing if they do not.
    """

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        self._uses_actions = host.config.gail.use_actions
        self._noise = host.config.gail.input_noise
        inputs = host.trunk.encoded_size + 1 + (host.spec.action_size if self._uses_actions else 0)
        self.discriminator = parts.model("discriminator", inputs, 1)

    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives the discriminator."""
        return {"gail": [self.discriminator]}

    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives the discriminator's loss, and its reward as a bonus."""
        with torch.no_grad():
            steps = self._describe(host, batch, features)
            logit = self.discriminator(every_step(steps)).float().view_as(batch.valid)
            reward = imitation_reward(logit)
            horizon = 1 / (1 - host.hyperparameters["gamma"]).clamp(min=1 / _LONGEST_HORIZON)
            bonus = host.hyperparameters["gail_strength"] * torch.where(_terminates(batch), reward * horizon, reward)

            shown = Demonstrated.of(host, batch, features)
            rows = batch.trained(steps)
            is_own = batch.trained(batch.valid)
            if shown.batch is batch:
                is_own = is_own & ~shown.counts
                is_demonstrated, counts = shown.counts, is_own | shown.counts
            else:
                rows = torch.cat([rows, shown.batch.trained(self._describe(host, shown.batch, shown.features))])
                is_demonstrated = torch.cat([torch.zeros_like(is_own), shown.counts])
                counts = torch.cat([is_own, shown.counts])
            own_reward = (batch.trained(reward) * is_own).sum() / is_own.sum().clamp(min=1)
        loss = self._mixup_loss(rows, is_demonstrated, counts & ~is_demonstrated)
        return AuxiliaryOutput({"gail": loss}, {"gail_reward": own_reward}, bonus)

    def _describe(self, host: Host, batch: Batch, features: Features) -> Tensor:
        """Gives the discriminator's input for every step, as [B, T, size]. It sees nothing of a memory."""
        observed = features.everywhere().unflatten(0, (len(batch.valid), -1))[:, :-1, : host.trunk.encoded_size]
        rows = torch.cat([every_step(observed).float(), every_step(_terminates(batch)).float()[:, None]], dim=1)
        if self._uses_actions:
            rows = host.taken_actions(batch, every_step).beside(rows)
        return rows.detach().unflatten(0, batch.valid.shape)

    def _mixup_loss(self, rows: Tensor, is_demonstrated: Tensor, is_own: Tensor) -> Tensor:
        """Trains on blends of two rows (Zhang et al. 2018), so that the reward rises smoothly towards those shown.

        Both kinds of step count for half, whatever their numbers.
        """
        weight = is_demonstrated / is_demonstrated.sum().clamp(min=1) + is_own / is_own.sum().clamp(min=1)
        share = torch.rand_like(weight)
        blends = torch.lerp(rows.flip(0), rows, share[:, None])
        logit = self.discriminator(blends + self._noise * torch.randn_like(blends)).float()[:, 0]
        of_first = share * weight * discriminator_loss(logit, is_demonstrated)
        of_second = (1 - share) * weight.flip(0) * discriminator_loss(logit, is_demonstrated.flip(0))
        return (of_first + of_second).sum() / 2


def _terminates(batch: Batch) -> Tensor:
    """Says which step of each window terminated its episode, as [B, T]."""
    valid = batch.valid
    is_last = torch.arange(1, valid.shape[1] + 1, device=valid.device) == valid.sum(1, keepdim=True)
    return is_last & batch.terminal[:, None]
