"""The deterministic policy gradient with a categorical critic (Barth-Maron et al. 2018)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from common.config.algorithms import D4pgConfig
from learner.algorithms.ddpg import Ddpg
from learner.algorithms.q_learning import Regression
from learner.data.batch import Batch
from learner.losses import returns
from learner.networks.categorical import CategoricalCritics
from learner.networks.parts import Parts
from learner.networks.trunk import Features

_WORRYING_EDGE_MASS = 0.2


class D4pg(Ddpg):
    critics: CategoricalCritics
    target_critics: CategoricalCritics

    def make_critics(self, parts: Parts) -> CategoricalCritics:
        assert isinstance(self.options, D4pgConfig)
        return CategoricalCritics(self.spec, parts, self.trunk.size, self.options)

    def as_learned(self, values: Tensor) -> Tensor:
        """Rescaling only changes where its atoms lie."""
        return values

    def regress(self, batch: Batch, online: Features, lagging: Features) -> Regression:
        atoms = self.critics.atoms()
        with torch.no_grad():
            ahead = self.look_ahead(batch, online, lagging)
            action = self.next_action(ahead.target_features)
            beliefs = self.subset(self.target_critics.logits(ahead.target_features, action)).softmax(2)
            lowest = (beliefs * atoms).sum(2, keepdim=True).argmin(0, keepdim=True)
            belief = beliefs[0] if len(beliefs) == 1 else beliefs.take_along_dim(lowest, 0)[0]
            target = returns.project(ahead.total[:, None] + ahead.discount[:, None] * atoms, belief, atoms)
            value = (target * atoms).sum(1)
        log_probs = self.critics.logits(online.trained, self.taken(batch, batch.trained)).log_softmax(2)
        metrics = {"q": batch.mean(value), "edge_mass": batch.mean(target[:, 0] + target[:, -1])}
        return Regression(-(target * log_probs).sum(2), (log_probs.exp() * atoms).sum(2) - value, metrics)

    def concern(self, metrics: Mapping[str, float]) -> str | None:
        if not metrics.get("edge_mass", 0) > _WORRYING_EDGE_MASS:
            return None
        low, *_, high = self.critics.atoms().tolist()
        return f"the critic's targets pile up at an edge of {low:g} to {high:g}; widen algorithm.v_min and v_max"
