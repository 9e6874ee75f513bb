"""Finds the defaults in a stored config that a resume works out again. `derived` names the keys that no one chose."""

from collections.abc import Collection

from common.config import Config
from common.config.effort import GIVES_WAY_TO

_NOISE_SCHEDULE = "schedules.actor.noise"


def derived_again(before: Config, derived: Collection[str], reload_algorithm: bool) -> list[str]:
    """Gives the defaults that are stale whatever the user changes."""
    # The default limit on steps is only for a run with no other condition, and env.one_instance may be switched on.
    keys = ["stop.env_steps", "evaluation.copies"]
    if not before.evolution.share_replay:  # there the default depends on the population, and release 0.1's did not
        keys.append("env.copies")
    # A new algorithm has its own defaults.
    return [key for key in derived if key in keys or (reload_algorithm and key.startswith("algorithm."))]


def switched_off(before: Config, derived: Collection[str], changed: Collection[str]) -> list[str]:
    """Gives the defaults that are on, and that a new run would not have beside the keys that are now changed."""
    names = {name for key in changed if key not in before.evolution.search for name in key.split(".")}
    switched_on = (key for key in GIVES_WAY_TO if key in derived and before.value_of(key))
    return [key for key in switched_on if names.intersection(GIVES_WAY_TO[key])]


def outdated_noise(before: Config, derived: Collection[str], changed: Collection[str]) -> list[str]:
    """Gives the keys of the default noise schedule, if it depends on `stop` or the user now chooses a noise."""
    schedule = before.schedules.get("actor.noise")
    if schedule is None or _NOISE_SCHEDULE not in derived or any(key.startswith(_NOISE_SCHEDULE) for key in changed):
        return []
    is_outdated = schedule.in_shares or "actor.noise" in changed or "actor.noise_half_life" in changed
    return [_NOISE_SCHEDULE, "actor.noise"] if is_outdated else []
