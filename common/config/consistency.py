"""Refuses settings that are each valid, but cannot work together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pydantic import ValidationError

from common.config.algorithms import ALGORITHMS, CriticConfig, DeterministicConfig, RoundsConfig
from common.config.auxiliaries import AUXILIARIES
from common.errors import suggest

if TYPE_CHECKING:
    from common.config.schema import Config

_SHAPING = "batch_size sequence_length critics target_critics target_every atoms v_min v_max epochs rollout_steps"
_FIXED = "max_lag round_seconds anneal_updates"


def contradictions(config: "Config") -> Iterator[str]:
    yield from _in_search(config)
    yield from _in_replay(config) if isinstance(config.algorithm, CriticConfig) else _on_policy(config)
    yield from _in_noise(config)
    if config.network.arguments and config.network.file is None:
        yield "network.arguments needs network.file"
    if config.views.q_agreement and not config.views.is_on:
        yield "views.q_agreement needs views.method: atc or byol"


def _in_search(config: "Config") -> Iterator[str]:
    shaping = {f"algorithm.{name}" for name in _SHAPING.split()} | {"rnd.candidates", "views.shift"}
    sections = ["algorithm", *(name for name in AUXILIARIES if getattr(config, name).is_on)]
    numbers = [
        f"{section}.{name}"
        for section in sections
        for name, value in getattr(config, section)
        if not (isinstance(value, str | bool | list) or name in _FIXED.split())
    ]
    searchable = [key for key in [*numbers, "actor.noise"] if key not in shaping]
    for key, rule in config.evolution.search.items():
        if key in shaping or key.startswith("network."):
            yield f"evolution.search: {key} changes shapes, so members could not take each other's state"
        if key not in searchable:
            yield f"evolution.search: {key} cannot be searched; {suggest(key, searchable)}"
        if key in ("rnd.bonus", "views.noise", "views.q_agreement") and not rule.bounds[0]:
            yield f"evolution.search: {key} must stay above 0, which would switch it off"
        section, name = getattr(config, key.partition(".")[0]), key.partition(".")[2]
        for value in rule.choice or rule.bounds:
            try:
                type(section).model_validate(section.model_dump() | {name: value})
            except ValidationError as error:
                yield f"evolution.search: {key} cannot be {value:g}: {error.errors()[0]['msg']}"


def _in_replay(config: "Config") -> Iterator[str]:
    replay, window = config.replay, config.window
    if config.evolution.share_replay and (replay.sampler != "uniform" or config.network.memory != "none"):
        yield (
            "evolution.share_replay needs replay.sampler: uniform and network.memory: none, "
            "since priorities and recurrent states belong to one network"
        )
    if replay.capacity is not None and replay.min_size > replay.capacity:
        yield (
            f"replay.min_size ({replay.min_size}) is more than replay.capacity ({replay.capacity}), "
            "so learning could never start"
        )
    if replay.capacity is not None and replay.capacity < config.least_capacity:
        yield (
            f"replay.capacity ({replay.capacity}) cannot hold a window from each of env.copies "
            f"({config.env.copies}): it needs at least {config.least_capacity}"
        )
    if config.network.memory == "none" and (window.burn_in or replay.refresh_states):
        yield "algorithm.burn_in and replay.refresh_states need network.memory: gru or lstm"
    if replay.refresh_states and window.burn_in > window.trained:
        yield "replay.refresh_states needs algorithm.burn_in to be at most algorithm.sequence_length"


def _on_policy(config: "Config") -> Iterator[str]:
    needing_replay = {
        "replay.sampler": config.replay.sampler != "uniform",
        "replay.refresh_states": config.replay.refresh_states,
        "replay.start_from": config.replay.start_from,
        "evolution.share_replay": config.evolution.share_replay,
    } | {name: getattr(config, name).is_on for name in AUXILIARIES}
    for key in (key for key, is_set in needing_replay.items() if is_set):
        yield f"{config.algorithm.name} reads each step once, so it cannot take {key}; {_use_one_of(CriticConfig)}"


def _in_noise(config: "Config") -> Iterator[str]:
    actor, algorithm = config.actor, config.algorithm
    if actor.lowest_noise is not None and actor.lowest_noise > (actor.noise or 0):
        yield f"actor.lowest_noise ({actor.lowest_noise}) is above actor.noise ({actor.noise})"
    if actor.noise_correlation and algorithm.needs_log_probs:
        yield "importance correction needs independent noise, so set actor.noise_correlation to 0"
    if config.rnd.candidates > 1 and algorithm.needs_log_probs:
        yield "importance correction needs each action's density, which rnd.candidates hides; use rnd.bonus"
    if isinstance(algorithm, RoundsConfig) and (actor.noise or "actor.noise" in config.evolution.search):
        yield f"{algorithm.name} explores by algorithm.entropy_weight; set actor.noise to 0, or use impala"
    if actor.noise_kind == "ou" and not isinstance(algorithm, DeterministicConfig):
        yield f"actor.noise_kind: ou is for deterministic policies; {_use_one_of(DeterministicConfig)}"
    if actor.noise_kind == "ou" and actor.noise_correlation:
        yield "ou noise is correlated by actor.ou_theta, so set actor.noise_correlation to 0"


def _use_one_of(family: type) -> str:
    return "use " + " or ".join(name for name, kind in ALGORITHMS.items() if issubclass(kind, family))
