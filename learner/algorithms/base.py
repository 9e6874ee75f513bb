"""What every algorithm has, and what the update engine and the exporter ask of it."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor, nn

from common.config import Config
from common.config.algorithms import AlgorithmConfig, DeclaredConfig
from common.data.spec import EnvSpec
from common.errors import InputError
from learner.algorithms.imitating import decision_error, negative_log_likelihood
from learner.auxiliaries import Auxiliaries
from learner.auxiliaries.demonstrated import Demonstrated
from learner.data.batch import Batch, Tensors
from learner.data.minibatches import whole_round
from learner.networks.heads import Action, Distribution, Scaled
from learner.networks.inputs import Inputs
from learner.networks.layers import frozen_copy
from learner.networks.modes import in_mode, mode_dependent
from learner.networks.parts import Parts
from learner.networks.rewards import RewardScaler
from learner.networks.trunk import Features, Trunk
from learner.optimization.groups import Group, Losses
from learner.optimization.hyperparameters import Hyperparameters


class Algorithm(nn.Module, ABC):
    """A subclass builds its networks in `__init__`, and gives `groups`, `losses` and `decide`.

    It also annotates `options` with its config class, which declares its keys and the data that it needs.
    """

    options: AlgorithmConfig
    """The `algorithm` section, as plain values. Use it for what never changes, such as sizes and switches."""
    update_count: Tensor
    """The updates that have been made, as a scalar."""
    has_target_trunk: ClassVar[bool] = False

    def __init__(self, config: Config, spec: EnvSpec, parts: Parts) -> None:
        super().__init__()
        self.config = config
        self.spec = spec
        self.needs = config.needs
        self.options = self._validated(config.algorithm)
        self.hyperparameters = Hyperparameters(config)
        self.register_buffer("update_count", torch.zeros((), dtype=torch.long), persistent=False)
        network = config.network
        is_built_in = not (network.file or config.algorithm.file)
        visible = spec.for_acting(config).observations
        normalize = network.normalize or spec.unnormalized
        self.inputs = Inputs(spec, normalize, network.center_images, is_built_in, visible, network.damp_sparse_inputs)
        self.reward_scaler = RewardScaler() if config.env.normalize_rewards else None
        seen = {name: shape for name, shape in self.inputs.shapes.items() if name not in config.prediction.hidden_parts}
        self.trunk = Trunk(spec, seen, parts, recurrent=config.network.memory != "none")
        self.target_trunk = frozen_copy(self.trunk) if self.has_target_trunk or config.views.is_on else None
        self._clones = bool(config.demonstrations.path and config.demonstrations.cloning_weight)
        self.auxiliaries = Auxiliaries(self, parts)

    # What a subclass must give.

    @abstractmethod
    def groups(self) -> dict[str, Group]:
        """Says which networks each loss trains. Every trained parameter is in one group, the trunk's too."""

    @abstractmethod
    def losses(self, batch: Batch, features: Features) -> Losses:
        """Gives a loss for each group. To be compiled, it must keep shapes fixed and never branch on a tensor."""

    @abstractmethod
    def decide(self, features: Tensor, inputs: Mapping[str, Tensor]) -> Tensors:
        """Chooses actions for [N, trunk.size] features. This is exported, and actors run it.

        `inputs` holds the action mask and the noise, which is the only randomness that it may use.
        """

    # What a subclass may give.

    def targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Pairs each target network with the online network that it follows by Polyak updates."""
        return []

    def after_step(self) -> None:
        """Is called after each update's optimiser and target steps, without gradients, to change tensors in place."""

    def prepare_round(self, round_: Tensors) -> Tensors:
        """Is called once before a round's updates, and is never compiled. It may add columns, such as fixed targets.

        Each column is [1, windows, ...], before and after. The number of windows may change, but not their length.
        """
        return round_

    def minibatches(self, windows: int) -> Tensor:
        """Orders a round of this many windows, as `learner.data.minibatches` describes. By default it is one batch."""
        return whole_round(windows, self.needs.batch_size)

    def reads_last_observation(self, batch: Batch) -> bool:
        """Says whether `losses` calls `features.everywhere()`, so that one pass of the trunk should serve both."""
        return self.needs.on_policy

    def round_limits(self) -> Tensors:
        """Gives scalar limits by metric. A round's updates end after the first whose metric is over its limit."""
        return {}

    def ends_round(self, metrics: Tensors) -> bool:
        """Says whether to skip the rest of a round's updates, given the metrics of the last one.

        A compiled update must return to Python after each minibatch to ask this, so prefer `round_limits`.
        """
        return any(metrics[name] > limit for name, limit in self.round_limits().items())

    def warning(self, metrics: Mapping[str, float]) -> str | None:
        """Gives what the user should be told, if recent metrics show that a hyperparameter is wrong."""
        return None

    def cloning_term(self, shown: Demonstrated) -> Losses:
        """Gives the loss that imitates demonstrations, by group, before `demonstrations.cloning_weight` multiplies it.

        By default it is -log pi(a | s) of `inspect_policy`, or else the squared error of what `decide` gives. It goes
        to the group `policy`, or to the only group.
        """
        groups = list(self.groups())
        state, taken = shown.features.trained, self.taken_actions(shown.batch)
        policy = self.inspect_policy(state, shown.batch.action_mask)
        if ("policy" not in groups and len(groups) > 1) or (policy is None and self.spec.branches):
            raise InputError(
                f"{self.config.algorithm.name} does not say how to imitate; give it a method cloning_term, or set "
                "demonstrations.cloning_weight to 0"
            )
        if policy:
            loss = shown.mean(negative_log_likelihood(policy, taken))
        else:
            loss = shown.mean(decision_error(self.decide, state, shown.batch.trained(shown.batch.steps("continuous"))))
        return Losses({"policy" if "policy" in groups else groups[0]: loss}, {"cloning_loss": loss})

    def q_values(self, features: Tensor, action: Action) -> Tensor:
        """Gives each critic's Q, as [critics, N], for the auxiliaries that need it."""
        raise InputError(f"{self.config.algorithm.name} has no Q, so it cannot take views.q_agreement")

    # What a subclass may give, for a trained policy to be inspected. None says that the algorithm has no such thing.
    # Values are in the unit of the rewards in a batch. These may be exported, so the rules of `decide` apply.

    def inspect_policy(self, features: Tensor, mask: Tensor | None) -> Distribution | None:
        """Gives the distribution from which `decide` samples, for [N, trunk.size] features."""
        return None

    def inspect_value(self, features: Tensor, mask: Tensor | None) -> Tensor | None:
        """Gives V, as [N]. Without this, the value is the Q of the action that `decide` takes without noise."""
        return None

    def inspect_q(self, features: Tensor, action: Action) -> Tensor | None:
        """Gives Q for N actions, as [N].

        With discrete actions it is [N, choices] instead: the Q of `action` with each choice put into its own branch.
        For one Discrete action, that is the usual Q of every choice.
        """
        return None

    # What a subclass can use.

    def taken_actions(self, batch: Batch, rows: Callable[[Tensor], Tensor] | None = None) -> Action:
        """Gives the stored actions of the trained steps, or of those that `rows` picks from [B, T, ...]."""
        rows = rows or batch.trained
        return Action(
            rows(batch.steps("continuous")) if self.spec.continuous else None,
            self.trunk.one_hot(rows(batch.steps("discrete"))) if self.spec.branches else None,
        )

    def evaluation_mode(self) -> AbstractContextManager[None]:
        """Within this block, networks run as actors run them: no dropout, and batch norm by its running statistics."""
        return in_mode(self.mode_dependent, training=False)

    # What the engine and the exporter call.

    @classmethod
    def config_class(cls) -> type[AlgorithmConfig]:
        """Gives the class that `options` is annotated with."""
        owner = next(base for base in cls.__mro__ if "options" in inspect.get_annotations(base))
        annotation: type[AlgorithmConfig] = inspect.get_annotations(owner, eval_str=True)["options"]
        return annotation

    def forward(self, batch: Batch) -> Losses:
        """Gives the algorithm's losses together with those of the auxiliaries, and any cloning term."""
        features = self.features(batch)
        losses = self.auxiliaries.losses(self, batch, features)
        if self._clones:
            weight = self.hyperparameters["demonstrations_cloning_weight"]
            cloning = self.cloning_term(Demonstrated.of(self, batch, features))
            for group, loss in cloning.by_group.items():
                losses.by_group[group] = losses.by_group[group] + weight * loss
            losses.metrics |= cloning.metrics
        if self.config.replay.refresh_states and features.refreshed_state is not None:
            losses.replay_updates["state"] = features.refreshed_state
        if self.reward_scaler and "priority" in losses.replay_updates:  # in the unit of the actors' first ones
            losses.replay_updates["priority"] = losses.replay_updates["priority"] / self.reward_scaler.factor
        return losses

    def act(self, inputs: Mapping[str, Tensor]) -> Tensors:
        """Takes the whole acting step, from raw observations. This is the policy graph."""
        observation = self.inputs(inputs)
        features, state = self.trunk.step(observation, inputs)
        decided = self.auxiliaries.decide(self, observation, features, inputs)
        if self.reward_scaler and "value" in decided and "value" not in self.needs.extra_columns:
            # Actors add it to their own rewards, for first priorities.
            decided = decided | {"value": decided["value"] / self.reward_scaler.factor}
        return decided if state is None else decided | {"next_state": state}

    def features(self, batch: Batch) -> Features:
        """Runs the trunk on a batch, with gradients."""
        features = Features(self.trunk, self.inputs, batch, self.hyperparameters["burn_in"])
        features.compute_now(everywhere=self.reads_last_observation(batch))
        return features

    def all_groups(self) -> dict[str, Group]:
        """Gives the algorithm's groups and those of the auxiliaries."""
        return self.groups() | self.auxiliaries.groups(self)

    def all_targets(self) -> list[tuple[nn.Module, nn.Module]]:
        """Gives the algorithm's target networks, the trunk's and those of the auxiliaries."""
        of_trunk = [] if self.target_trunk is None else [(self.target_trunk, self.trunk)]
        return [*of_trunk, *self.targets(), *self.auxiliaries.targets()]

    @cached_property
    def mode_dependent(self) -> list[nn.Module]:
        """The layers that may behave differently in training."""
        return [module for child in self.children() for module in mode_dependent(child)]

    def calibrate(self, reward: Tensor, terminations: Tensor) -> None:
        """Sets the unit of the critics' outputs, from the rewards and terminations in a fresh network's first batches.

        Adam moves a weight by about its rate whatever the error, so values in the hundreds would take thousands of
        updates just to reach. In units of a tenth of the likely return they take a few dozen.
        """
        ending_rate = terminations / len(reward) / 10  # a trained policy may last ten times as long as a random one
        horizon = 1 / torch.maximum(1 - self.hyperparameters["gamma"], ending_rate).clamp(min=0.01)
        likely_return = reward.abs().mean() * horizon
        for module in self.modules():
            if isinstance(module, Scaled):
                module.scale.copy_((module.as_learned(likely_return) / 10).clamp(min=1))

    def shrink_values(self, ratio: float) -> None:
        """Multiplies what the critics have learned by a small ratio, since the rewards have been (as PopArt does)."""
        for module in self.modules():
            if isinstance(module, Scaled):
                module.shrink(ratio)

    def _validated(self, section: AlgorithmConfig) -> AlgorithmConfig:
        if not isinstance(section, DeclaredConfig):
            return section
        return self.config_class().model_validate(section.model_dump(exclude={"name", "declaration"}))
