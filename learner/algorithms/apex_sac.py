"""SAC with a state-value network (Haarnoja et al. 2018), which lets actors set priorities (Horgan et al. 2018)."""

from collections.abc import Mapping

from torch import Tensor, nn

from common.config import Config
from common.data.spec import EnvSpec
from learner.algorithms.sac import Sac
from learner.data.batch import Batch, Tensors
from learner.networks.heads import Values
from learner.networks.layers import frozen_copy
from learner.networks.parts import Parts


class ApexSac(Sac):
    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__(config, spec, parts)
        self.values = Values(parts, self.trunk.size)
        self.target_values = frozen_copy(self.values)

    def groups(self) -> dict[str, list[nn.Module]]:
        return super().groups() | {"value": [self.values]}

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        return [*super().targets(), (self.target_values, self.values)]

    def policy_losses(self, batch: Batch, features: Tensor, soft_value: Tensor) -> Tensors:
        error = self.values(features) - soft_value.detach()
        return super().policy_losses(batch, features, soft_value) | {"value": batch.mean(error.square(), weighted=True)}

    def value(self, features: Tensor, target_features: Tensor, mask: Tensor | None) -> Tensor:
        return self.target_values(target_features)

    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        return super().decide(features, inputs) | {"value": self.values(features)}
