"""The defaults and the checks of a run that learns from demonstrations, or in hindsight."""

from collections.abc import Iterator, Sequence
from typing import Any

from common.config.algorithms import ALGORITHMS, algorithm_name
from common.config.algorithms.off_policy import OffPolicyConfig
from common.config.demonstrations import CLONING_WEIGHT
from common.config.environments import NO_ENVIRONMENT, environment_kind
from common.config.layers import Layer, merge
from common.config.schema import Config
from common.config.values import read_as


def with_stand_in_environment(layers: Sequence[Layer]) -> list[Layer]:
    """Gives a config that has demonstrations, and names no environment, the `env.id` that says so."""
    merged = merge(layers)
    env = merged.values.get("env")
    lacks_one = env is None or (isinstance(env, dict) and environment_kind(env) == "gymnasium" and not env.get("id"))
    needs_none = merged.section("demonstrations").get("path") or _only_imitates(merged.section("algorithm"))
    return [*layers, Layer({"env": {"id": NO_ENVIRONMENT}})] if lacks_one and needs_none else list(layers)


def asks_for_offline(merged: Layer) -> bool:
    """Says whether a config that has not been validated yet will train on demonstrations alone."""
    if (chosen := read_as(bool, merged.section("demonstrations").get("offline"))) is not None:
        return bool(chosen)
    return _only_imitates(merged.section("algorithm")) or merged.section("env").get("id") == NO_ENVIRONMENT


def imitation_problems(config: Config) -> Iterator[str]:
    """Yields what cannot work. Take only the first."""
    shown, name = config.demonstrations, config.algorithm.name
    if not shown.path:
        needing = {name: config.algorithm.only_imitates, "gail": config.gail.is_on, "an offline run": config.is_offline}
        needing["demonstrations.cloning_weight"] = CLONING_WEIGHT in (*config.schedules, *config.evolution.search)
        for what in (what for what, is_set in needing.items() if is_set):
            yield f"{what} needs demonstrations.path; `covey record` makes some"
    elif config.is_game:
        yield "demonstrations are for a run with one policy, and cannot be used in a game"
    elif shown.held_out and not config.is_offline:
        yield "demonstrations.held_out is for offline runs"
    elif shown.keep_best and not shown.held_out:
        yield "demonstrations.keep_best needs demonstrations.held_out"
    if config.is_offline:
        yield from _offline_problems(config)
    elif config.algorithm.only_imitates:
        yield f"{name} learns from demonstrations alone, so demonstrations.offline cannot be false"
    elif config.env.id == NO_ENVIRONMENT:
        yield "a run that is not offline needs env.id"
    elif not config.actor.count:
        yield "actor.count must be 1 or more, unless the run is offline"
    elif shown.path and not config.needs.on_policy and config.needs.batch_size < 2:
        yield "a batch of one window has no room for demonstrations; raise algorithm.batch_size"
    if config.replay.hindsight:
        yield from _hindsight_problems(config)


def _offline_problems(config: Config) -> Iterator[str]:
    name = config.algorithm.name
    cause = "a run without env.id is offline" if config.env.id == NO_ENVIRONMENT else "the run is offline"
    if config.needs.on_policy:
        able = ", ".join(each for each, kind in ALGORITHMS.items() if issubclass(kind, OffPolicyConfig))
        yield f"{cause}, but {name} learns only from its own steps; use bc, {able}"
    needing_steps = {
        "gail": config.gail.is_on,
        "curriculum": config.curriculum,
        "replay.hindsight": config.replay.hindsight,
        "replay.start_from": config.replay.start_from,
        "deterministic": config.deterministic,
    }
    for key in (key for key, is_set in needing_steps.items() if is_set):
        yield f"{key} is for runs in which actors collect steps, but {cause}"
    has_actors = config.env.id != NO_ENVIRONMENT and config.actor.count
    for key, is_set in {
        "stop.return": config.stop.return_ is not None,
        "evolution": config.evolution.method != "none",
    }.items():
        if is_set and not has_actors:
            yield f"{key} needs evaluations, so an offline run then needs env.id and an actor"
    if config.algorithm.only_imitates and (config.curiosity.is_on or config.rnd.bonus):
        yield f"{name} reads no rewards, so it cannot take a bonus from curiosity or rnd"


def _hindsight_problems(config: Config) -> Iterator[str]:
    if config.is_game or config.env.kind != "gymnasium":
        yield "replay.hindsight needs a Gymnasium environment with a compute_reward method"
    if config.env.abilities.action_repeat > 1:
        yield "replay.hindsight cannot be used with env.action_repeat, since compute_reward scores a single step"
    if config.gail.is_on:
        yield "replay.hindsight cannot be used with gail, since both replace the rewards"
    if config.actor.pipeline == "always":
        yield "replay.hindsight needs the copies in one piece; set actor.pipeline to auto"


def _only_imitates(section: dict[str, Any]) -> bool:
    kind = None if section.get("file") else ALGORITHMS.get(algorithm_name(section))
    return bool(kind and kind.only_imitates)
