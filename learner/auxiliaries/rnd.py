"""Random network distillation (Burda et al. 2019): what a predictor has not learned to imitate yet is novel."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from learner.auxiliaries.base import Auxiliary, AuxiliaryOutput, Host, as_bonus
from learner.data.batch import Batch, Tensors, every_step
from learner.networks.encoders import Encoder
from learner.networks.heads import Action
from learner.networks.layers import repeat_rows
from learner.networks.parts import Parts
from learner.networks.trunk import Features

_OUTPUTS = 32
_HE_GAIN = 6**0.5  # from torch's own initialisation, with which a random network is all but linear


class _Network(nn.Module):
    """It has its own encoder, since the trunk's features drift, and would make everything seem new."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        shapes = host.trunk.shapes
        self.encoder = Encoder(shapes, host.config.network.cnn)
        features = self.encoder({name: torch.zeros(1, *shape) for name, shape in shapes.items()}).shape[1]
        self.head = parts.model("rnd", features + host.spec.action_size, _OUTPUTS)

    def forward(self, observation: Tensors, action: Action, repeats: int = 1) -> Tensor:
        return self.head(action.beside(repeat_rows(self.encoder(observation), repeats))).float()


class Rnd(Auxiliary):
    """A predictor learns to imitate a fixed random network of the observation and the action."""

    def __init__(self, host: Host, parts: Parts) -> None:
        super().__init__()
        self.predictor = _Network(host, parts)
        self.fixed = _Network(host, parts).requires_grad_(False).eval()
        for weight in self.fixed.parameters():
            if weight.dim() > 1:
                weight.mul_(_HE_GAIN)

    def networks(self) -> dict[str, list[nn.Module]]:
        """Gives the predictor."""
        return {"rnd": [self.predictor]}

    def novelty(self, observation: Tensors, action: Action, repeats: int = 1) -> Tensor:
        """Gives the predictor's error, as [N]. There may be `repeats` actions in a row for each observation."""
        # Without the sine, one network of ReLUs extrapolates another well, and far places would not seem new.
        error = self.predictor(observation, action, repeats) - self.fixed(observation, action, repeats).sin()
        return (error * error).mean(1)

    def forward(self, host: Host, batch: Batch, features: Features) -> AuxiliaryOutput:
        """Gives the predictor's loss and, with `rnd.bonus`, its error as a bonus."""
        gives_bonus = host.config.rnd.bonus > 0
        rows = every_step if gives_bonus else batch.trained
        observation = host.inputs({name: rows(batch.observations(name)[:, :-1]) for name in host.inputs.shapes})
        novelty = self.novelty(observation, host.taken_actions(batch, rows)).view(len(batch.valid), -1)
        bonus = as_bonus(novelty, batch, host.hyperparameters["rnd_bonus"]) if gives_bonus else None
        return AuxiliaryOutput({"rnd": batch.mean(batch.trained(novelty))}, {}, bonus)

    def decide(
        self, host: Host, observation: Tensors, features: Tensor, inputs: Mapping[str, Tensor]
    ) -> Tensors | None:
        """With `rnd.candidates`, draws that many actions for each agent, and takes the most novel."""
        count, spec = host.config.rnd.candidates, host.spec
        if not inputs.keys() & {"more_normal", "more_gumbel"}:
            return None
        each = {
            name: repeat_rows(inputs[name], count)
            for name in ("mask", "noise_scale", "deterministic")
            if name in inputs
        }
        for name, size in (("normal", spec.continuous), ("gumbel", sum(spec.branches))):
            if size:
                each[name] = torch.cat([inputs[name], inputs[f"more_{name}"]], dim=1).reshape(-1, size)
        decided = host.decide(repeat_rows(features, count), each)
        choices = host.trunk.one_hot(decided["discrete"]) if spec.branches else None
        novelty = self.novelty(observation, Action(decided.get("continuous"), choices), count).reshape(-1, count)
        best = novelty.argmax(1) + count * torch.arange(novelty.shape[0], device=novelty.device)
        return {name: values.index_select(0, best) for name, values in decided.items()}
