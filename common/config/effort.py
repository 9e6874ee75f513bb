"""The defaults that `effort` chooses: the networks' size, how much they train, and the values tuned for SAC and PPO.

docs/defaults.md gives the measurements behind each value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from common.config.algorithms import ALGORITHMS, SacConfig, algorithm_name
from common.config.algorithms.base import ANNEALED_RATES
from common.config.imitation import asks_for_offline
from common.config.layers import Layer, chooses, merge
from common.config.policies import asks_for_self_play
from common.config.sections import NetworkConfig, ReplayConfig
from common.config.values import read_as


class Effort(NamedTuple):
    """What one level of effort spends."""

    hidden: tuple[int, ...]
    training: float
    """How much is trained for each step collected, as a multiple of what `balanced` trains."""


EFFORTS = {
    "fast": Effort(hidden=(64, 64), training=0.5),
    "balanced": Effort(hidden=(128, 128), training=1),
    "thorough": Effort(hidden=(256, 256), training=2),
}

_SAMPLES_PER_INSERT = 64
_SAC: dict[str, Any] = {
    "algorithm.n_step": 2,
    "algorithm.batch_size": 128,
    "algorithm.learning_rate": 7e-4,
    "algorithm.tau": 0.02,
    "algorithm.target_entropy": -0.5,
    "algorithm.horizon_growth": 2,
    "network.damp_sparse_inputs": True,
    "network.layer_norm": "auto",
    "network.leaky_critics": True,
    "replay.min_size": 3000,
    "replay.recency": 3,
    "actor.noise_correlation": "auto",
}
_PPO: dict[str, Any] = {"network.damp_sparse_inputs": True}
_ANNEALING = {"algorithm.anneal_share": 0.5}
GIVES_WAY_TO = {
    "algorithm.anneal_share": (*ANNEALED_RATES, "anneal_updates"),
    "algorithm.horizon_growth": ("gamma",),
}
"""Each of these keys would change those of `algorithm` beside it, so it is off by default once one is chosen."""


def with_effort_defaults(layers: Sequence[Layer]) -> list[Layer]:
    """Adds a last layer with the defaults of the config's effort, for the keys that no other layer sets."""
    merged = merge(layers)
    effort = EFFORTS.get(str(merged.values.get("effort", "balanced")).strip().lower())
    if effort is None:  # it is `legacy`, or validation reports it
        return list(layers)
    unset = {
        key: value
        for key, value in _defaults(effort, merged).items()
        if _is_unset(merged, key) and not chooses(merged, *GIVES_WAY_TO.get(key, ()))
    }
    return [*layers, Layer.of(unset, {})]


def _defaults(effort: Effort, merged: Layer) -> dict[str, Any]:
    algorithm = merged.section("algorithm")
    name = None if algorithm.get("file") else algorithm_name(algorithm)
    values: dict[str, Any] = {
        "network.hidden": list(effort.hidden),
        "replay.samples_per_insert": _SAMPLES_PER_INSERT * effort.training,
    }
    if name in ALGORITHMS and (epochs := ALGORITHMS[name].model_fields.get("epochs")):
        values["algorithm.epochs"] = max(1, round(epochs.default * effort.training))
    if name == "sac":
        values |= _for_sac(merged) | _ANNEALING
    if name == "ppo" and not asks_for_self_play(merged.section("self_play")):  # that has defaults of its own
        values |= _PPO | _ANNEALING
    if name == "bc":
        values |= {"network.damp_sparse_inputs": True} | _ANNEALING
    return values


def _for_sac(merged: Layer) -> dict[str, Any]:
    """Leaves out the values that would work against the keys that are given."""
    algorithm = read_as(SacConfig, merged.section("algorithm"))
    network = read_as(NetworkConfig, merged.section("network"))
    replay = read_as(ReplayConfig, merged.section("replay"))
    if not (algorithm and network and replay) or network.memory != "none":
        return {}
    is_shown = bool(merged.section("demonstrations").get("path")) and not asks_for_offline(merged)
    is_unsuitable = {
        # No new step corrects Q for the policy's actions in demonstrated states, so there it diverges without this.
        "network.layer_norm": is_shown,
        # A dump's steps are the oldest in the table, and they are there to be learned from.
        "replay.recency": replay.start_from is not None or replay.sampler != "uniform" or asks_for_offline(merged),
        # Without new steps, nothing would correct the errors that a longer horizon adds up.
        "algorithm.horizon_growth": asks_for_offline(merged),
        "replay.min_size": replay.capacity is not None and replay.capacity < _SAC["replay.min_size"],
        "algorithm.batch_size": (algorithm.sequence_length or 1) > 1,
        "algorithm.tau": algorithm.target_every is not None,
    }
    return {key: value for key, value in _SAC.items() if not is_unsuitable.get(key)}


def _is_unset(merged: Layer, dotted: str) -> bool:
    section, _, name = dotted.partition(".")
    is_well_formed = isinstance(merged.values.get(section) or {}, dict)  # validation reports any other
    return is_well_formed and name not in merged.section(section)
