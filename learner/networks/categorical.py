"""Critics that give a distribution over returns (Bellemare et al. 2017)."""

import torch
from torch import Tensor

from common.config.algorithms import D4pgConfig
from common.data.spec import EnvSpec
from learner.losses import returns
from learner.networks.heads import Action, Critics
from learner.networks.parts import Parts

_REACH = 7.0  # sinh(7) is 548 of the critics' units


class CategoricalCritics(Critics):
    """Without a range from the user, the atoms are spaced as sinh is: closely near zero, then ever more widely.

    Projection keeps a target's mean however far apart its neighbouring atoms are, so that costs little.
    """

    support: Tensor
    prior: Tensor

    def __init__(self, spec: EnvSpec, parts: Parts, features: int, config: D4pgConfig) -> None:
        super().__init__(spec, parts, features, config.critics, outputs=config.atoms)
        self._in_units = config.v_min is None
        if self._in_units:
            positions = torch.linspace(-_REACH, _REACH, config.atoms)
            # A little probability on a far atom would swamp the mean, so those start with next to none.
            support, prior = positions.sinh(), -2 * positions.abs()
        else:
            edges = torch.tensor([config.v_min, config.v_max], dtype=torch.float64)
            low, high = returns.rescale(edges) if config.rescale_values else edges
            support = torch.linspace(low, high, config.atoms)
            support = (returns.unscale(support) if config.rescale_values else support).float()
            prior = torch.zeros(config.atoms)
        self.register_buffer("support", support)
        self.register_buffer("prior", prior)

    def atoms(self) -> Tensor:
        return self.support * self.scale if self._in_units else self.support

    def logits(self, features: Tensor, action: Action) -> Tensor:
        """[members, N, atoms]"""
        return self.outputs(features, action) + self.prior

    def forward(self, features: Tensor, action: Action) -> Tensor:
        return (self.logits(features, action).softmax(2) * self.atoms()).sum(2)
