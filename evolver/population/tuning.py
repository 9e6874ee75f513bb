"""The hyperparameters that differ from the config while a run trains: scheduled ones, and those that a user has set."""

import math
from collections.abc import Iterator, Mapping

from common.config import Config
from common.config.algorithms.base import ANNEALED_RATES, ANNEALED_TO
from common.config.changing import change_problems
from common.config.evolution import dotted_rules
from common.config.layers import canonical_key
from common.errors import MessageError
from evolver.storage.state import Change, Member, RunState

_LEVELS = 100  # of a value that moves, so that orders do not change with every heartbeat
_HORIZON_GROWS_BETWEEN = (0.55, 0.8)


def current_values(state: RunState, config: Config, member: Member) -> dict[str, float]:
    """Gives the member's scheduled and changed hyperparameters as they are now, by dotted key."""
    values = {}
    for key, schedule in config.all_schedules.items():
        own_value = member.hyperparameters.get(key, config.value_of(key) or 0)
        value = schedule.value_at(own_value, state.steps, _share_done(state, config), config.stop.env_steps)
        values[key] = round(value) if config.is_whole(key) else value
    values |= _annealed_rates(state, config, member.hyperparameters | values)
    values |= _raised_discount(state, config, member.hyperparameters | values)
    return values | {key: change.value for key, change in state.changes.items()}


def _annealed_rates(state: RunState, config: Config, own_values: Mapping[str, float]) -> dict[str, float]:
    """Gives the learning rates that `algorithm.anneal_share` has lowered. A run without a limit keeps its own."""
    share = config.algorithm.anneal_share
    fallen = _progress_between(state, config, 1 - share, 1) if share else 0
    if not fallen:
        return {}
    rates = {f"algorithm.{name}": getattr(config.algorithm, name, None) for name in ANNEALED_RATES}
    rates |= {key: own_values[key] for key in rates if key in own_values}
    return {key: rate * (1 - (1 - ANNEALED_TO) * fallen) for key, rate in rates.items() if rate}


def _raised_discount(state: RunState, config: Config, own_values: Mapping[str, float]) -> dict[str, float]:
    """Gives the discount once `algorithm.horizon_growth` has begun to raise it. A run without a limit keeps its own."""
    growth = config.algorithm.horizon_growth
    risen = _progress_between(state, config, *_HORIZON_GROWS_BETWEEN)
    if not (growth and risen):
        return {}
    first = own_values.get("algorithm.gamma", config.algorithm.gamma)
    last = 1 - (1 - first) / growth
    return {"algorithm.gamma": first + risen * (last - first)}


def _progress_between(state: RunState, config: Config, start: float, end: float) -> float:
    """Says how far the run is, from 0 to 1, between two shares of its length."""
    done = (_share_done(state, config) - start) / (end - start)
    return math.floor(_LEVELS * min(1, max(0, done))) / _LEVELS


def change(state: RunState, config: Config, given: Mapping[str, float], member: int | None) -> list[str]:
    """Sets hyperparameters, all or none, and returns a sentence for each. Raises MessageError if one is refused.

    A key of `evolution.search` is set for `member`, or for all members, and evolution and any schedule start from
    there. Any other key is set for the whole run, and its schedule no longer applies.
    """
    keys = {name: section.key_facts() for name, section in config.sections()}
    values = {canonical_key(key, keys): value for key, value in dotted_rules(given)}
    members = [each for each in state.current_members() if member in (None, each.number)]
    if member is not None and not members:
        raise MessageError(f"the run has no member {member}")
    has_others = config.evolution.population > 1 or len(state.current_members()) > 1
    for key, value in values.items():
        if problem := _problem_with(config, key, value):
            raise MessageError(problem)
        if key in config.evolution.search and not members:
            raise MessageError(f"{key} is in evolution.search, and no member has joined yet")
        if key not in config.evolution.search and member is not None and has_others:
            raise MessageError(f"members can differ in {key} only if it is in evolution.search")
    sentences = []
    for key, value in values.items():
        sentence = f"{key} is set to {value:g}"
        value = round(value) if config.is_whole(key) else value
        if key in config.evolution.search:
            for each in members:
                each.hyperparameters = each.hyperparameters | {key: value}
            sentence += ", as the value that its schedule starts from" if key in config.schedules else ""
        else:
            state.changes[key] = Change(value=value, in_config=_in_config(config, key))
            sentence += ", in place of its schedule" if key in config.all_schedules else ""
        sentences.append(sentence if member is None else f"member {member}: {sentence}")
    return sentences


def review_changes(state: RunState, config: Config) -> Iterator[str]:
    """On a resume, keeps each change unless the config says something new of its key. Yields a sentence for each."""
    for key, change in list(state.changes.items()):
        is_valid = key not in config.evolution.search and not _problem_with(config, key, change.value)
        if is_valid and _in_config(config, key) == change.in_config:
            yield f"{key} stays at {change.value:g}, to which it was set while the run trained"
        else:
            del state.changes[key]
            yield f"{key} follows the config again, and is no longer {change.value:g}"


def _problem_with(config: Config, key: str, value: float) -> str | None:
    """A change applies to every policy, so it must suit each one's config."""
    own = (name for name, policy in config.policies.items() if policy.own_sections)
    problems = (f"policies.{name}: {it}" for name in own for it in change_problems(config.for_policy(name), key, value))
    return next(change_problems(config, key, value), None) or next(problems, None)


def _in_config(config: Config, key: str) -> str:
    schedule = config.schedules.get(key)
    return f"{config.value_of(key)} {schedule.model_dump_json() if schedule else ''}"


def _share_done(state: RunState, config: Config) -> float:
    shares = state.shares_done(config.stop)
    if config.deterministic and len(shares) > 1:
        shares.pop("seconds", None)
    return max(shares.values(), default=0)
