"""Resolves the parts of a config that only a game has: its defaults, and what each of its policies has of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from common.config.algorithms import algorithm_name
from common.config.environments import environment_kind
from common.config.keys import canonical_name
from common.config.layers import Layer, Values, chooses, merge
from common.config.policies import OWN_SECTIONS, asks_for_self_play
from common.config.schema import Config
from common.config.sections import StopConfig
from common.config.values import Count, read_as
from common.errors import InputError

_OWN_ENV_KEYS = ("reward_scale", "clip_rewards", "normalize_rewards")
_SHARED_KEYS = {
    "algorithm": ("file",),
    "network": ("file",),
    "actor": ("count", "threads", "device"),
    "replay": ("snapshot_seconds", "compress"),
}
_MATCHES = {"pettingzoo": 200, "unity": 40}
# A large entropy bonus keeps self-play from cycling (Rudolph et al. 2025, arXiv 2502.08938). In Unity's long matches
# each action counts for little, so a bonus as large as PettingZoo's would outweigh the rewards.
_SELF_PLAY_PPO = {"pettingzoo": {"entropy_weight": 0.1, "epochs": 2}, "unity": {"entropy_weight": 0.05, "clip": 0.1}}
_SELF_PLAY_SCHEDULES: Values = {"entropy_weight": {"from": 0.3, "to": 0.1}, "learning_rate": {"to": 0}}
# Matches are often short, and a window is padded to its length.
_WINDOW = 8
_ROLLOUT_STEPS = 2048
_MINIBATCH_STEPS = 512


def with_game_defaults(layers: Sequence[Layer], own: Sequence[Layer] = ()) -> list[Layer]:
    """Adds a game's defaults to its layers, and to a policy's `own`. They come last, with only keys that are unset."""
    merged = merge(layers)
    kind = environment_kind(merged.section("env"))
    has_league = asks_for_self_play(merged.section("self_play"))
    if not (kind == "pettingzoo" or has_league or merged.section("policies")):
        return [*layers, *own]
    is_chosen = any(merged.section("algorithm").get(key) for key in ("name", "file"))
    layers = [*([] if is_chosen else [Layer({"algorithm": {"name": "ppo"}})]), *layers, *own]
    merged = merge(layers)
    algorithm = merged.section("algorithm")
    defaults: dict[str, Values] = {"algorithm": {}, "evaluation": {}}
    if has_league:
        defaults["evaluation"]["episodes"] = _MATCHES.get(kind, 1)
    if algorithm_name(algorithm) == "ppo" and not algorithm.get("file"):
        if has_league:
            defaults["algorithm"] |= _SELF_PLAY_PPO.get(kind, {})
        schedule = merged.section("schedules").get("algorithm.entropy_weight")
        if isinstance(schedule, Mapping) and schedule.get("from") is not None:  # the key's value would not be used
            defaults["algorithm"].pop("entropy_weight", None)
        if has_league and kind == "pettingzoo":
            defaults["schedules"] = _self_play_schedules(merged)
        if kind == "pettingzoo":
            defaults["algorithm"] |= _pettingzoo_sizes(algorithm)
    unset = {
        name: {key: value for key, value in keys.items() if key not in merged.section(name)}
        for name, keys in defaults.items()
        if isinstance(merged.values.get(name) or {}, dict)  # validation reports any other
    }
    return [*layers, Layer({name: keys for name, keys in unset.items() if keys})]


def _self_play_schedules(merged: Layer) -> Values:
    """Lets the policy settle towards the run's end, if it has one. A key that is given or searched is left alone."""
    stop = read_as(StopConfig, merged.section("stop"))
    if not (stop and stop.has_limit):
        return {}
    return {f"algorithm.{key}": dict(each) for key, each in _SELF_PLAY_SCHEDULES.items() if not chooses(merged, key)}


def _pettingzoo_sizes(algorithm: Values) -> Values:
    """Gives PPO's window, rollout and minibatch, as far as they fit those that were given."""
    sizes: Values = {} if algorithm.get("rollout_windows") else {"rollout_steps": _ROLLOUT_STEPS}
    if algorithm.get("minibatch_size"):
        return sizes
    sizes["sequence_length"] = _WINDOW
    window = read_as(Count, algorithm.get("sequence_length", _WINDOW))
    rollout = read_as(Count, algorithm.get("rollout_steps") or _ROLLOUT_STEPS)
    if not algorithm.get("batch_size") and window and rollout and window > 1:
        sizes["minibatch_size"] = window * max(1, min(_MINIBATCH_STEPS, rollout) // window)
    return sizes


def complete_policies(config: Config, layers: Sequence[Layer], resolve: Callable[[list[Layer]], Config]) -> None:
    """Replaces what each policy was given with all that then differs from the run's sections, derived values too.

    So `Config.for_policy` derives nothing, and a stored run keeps its values whatever later defaults are.
    """
    for name, policy in config.policies.items():
        if not policy.own_sections:
            continue
        _refuse_shared_keys(name, policy.own_sections, config)
        try:
            own = resolve(with_game_defaults(layers, list(_own_layers(name, layers))))
        except InputError as error:
            raise InputError(f"policies.{name}: {error}") from None
        given = policy.own_sections
        ours, theirs = own.as_written(), config.as_written()
        for section in OWN_SECTIONS:
            is_whole = section == "algorithm" and own.algorithm.name != config.algorithm.name
            differing = _differences(ours[section], {} if is_whole else theirs[section], given.get(section, {}))
            if ours[section].get("minibatch_size"):  # it follows from that, and would replace it on a resume
                differing.pop("batch_size", None)
            setattr(policy, section, differing)


def _differences(ours: Values, theirs: Values, given: Values) -> Values:
    """A key that was given stays even if it is the same, so that a later change to the run's leaves it alone."""
    kept = {key: value for key, value in ours.items() if key in given or key not in theirs or theirs[key] != value}
    return kept | dict.fromkeys(theirs.keys() - ours.keys())


def _own_layers(name: str, layers: Sequence[Layer]) -> Iterator[Layer]:
    prefix = f"policies.{name}."
    for layer in layers:
        policy = {str(key): each for key, each in layer.section("policies").items()}.get(name)
        if isinstance(policy, Mapping):
            origins = {key.removeprefix(prefix): at for key, at in layer.origins.items() if key.startswith(prefix)}
            yield Layer({key: policy[key] for key in OWN_SECTIONS if policy.get(key)}, origins, layer.folder)


def _refuse_shared_keys(name: str, sections: Mapping[str, Mapping[str, Any]], config: Config) -> None:
    for section, keys in sections.items():
        facts = {} if section == "schedules" else getattr(config, section).key_facts()
        for given, value in keys.items():
            key = canonical_name(given, facts)
            is_shared = key not in _OWN_ENV_KEYS if section == "env" else key in _SHARED_KEYS.get(section, ())
            if is_shared and not (key == "file" and value is None):
                raise InputError(f"policies.{name}: {section}.{key} is the same for all policies; set it outside them")
    if config.algorithm.file and "name" not in sections.get("algorithm", {"name": None}):
        raise InputError(
            f"policies.{name}: the keys of algorithm.file are the same for all the policies that use it; "
            "to give this one a built-in algorithm, set its algorithm.name"
        )
