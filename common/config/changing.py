"""Checks the hyperparameters that change while a run trains: by evolution, by a schedule, or by a user's call."""

from collections.abc import Iterator

from pydantic import ValidationError

from common.config.auxiliaries import AUXILIARIES
from common.config.foreign_names import FOREIGN_NAMES
from common.config.schedules import Schedule
from common.config.schema import Config
from common.errors import shorten, suggest

_NO_NOISE_IN_ROUNDS = "{name} explores by algorithm.entropy_weight, and cannot correct for actor.noise"


def search_problems(config: Config) -> Iterator[str]:
    """Yields what is wrong with `evolution.search`. Take only the first, since later checks rely on earlier ones."""
    keys = config.key_facts()
    searchable = _searchable_keys(config)
    for key, rule in config.evolution.search.items():
        if key in keys and keys[key].changes_shapes:
            yield f"evolution.search: {key} changes shapes, so members could not take each other's state"
        if key not in searchable:
            yield f"evolution.search: {key} cannot be searched; {suggest(key, searchable)}"
        if reason := _why_members_cannot_differ(config, key):
            yield f"evolution.search: {key} cannot be searched, since {reason}"
        if keys[key].zero_is_off and not rule.bounds[0]:
            yield f"evolution.search: {key} must stay above 0, which would switch it off"
        for value in rule.choice or rule.bounds:
            yield from (f"evolution.search: {problem}" for problem in _value_problems(config, key, value))


def schedule_problems(config: Config) -> Iterator[str]:
    """Yields what is wrong with `schedules`. Take only the first."""
    for key, schedule in config.all_schedules.items():
        where = "schedules" if key in config.schedules else "demonstrations.cloning_until"
        yield from (f"{where}: {problem}" for problem in _schedule_problems(config, key, schedule))


def schedule_warnings(config: Config) -> Iterator[str]:
    """Yields what is valid in `schedules`, but is unlikely to be what was meant."""
    limit = config.stop.env_steps
    for key, schedule in config.schedules.items():
        last = schedule.moments[-1]
        if isinstance(last, int) and limit and last > limit:
            yield f"the schedule of {key} lasts until step {last:,}, but the run stops at {limit:,}"
        if isinstance(last, int) and 0 < last <= 100:
            yield f"the schedule of {key} is over at step {last}; for a share of the run, write {last}%"
        section_name, _, name = key.partition(".")
        section = getattr(config, section_name)
        default = getattr(type(section).model_fields.get(name), "default", None)
        value = getattr(section, name)
        is_chosen = name in section.model_fields_set and value not in (default, None)
        is_chosen &= key != "actor.noise" or value != config.algorithm.default_noise
        if is_chosen and not schedule.starts_from_the_key and value not in schedule.values:
            yield f"{key} ({value:g}) is not used, since its schedule starts from {schedule.values[0]:g}"
        if key.endswith("learning_rate") and config.algorithm.anneal_updates:
            yield f"algorithm.anneal_updates lowers {key} further than its schedule; set it to null to avoid that"
        if key == "actor.noise" and config.actor.noise_half_life:
            yield f"actor.noise_half_life lowers {key} further than its schedule; set it to null to avoid that"


def change_problems(config: Config, key: str, value: float) -> Iterator[str]:
    """Yields the reasons why a run that has started cannot take this value. Take only the first."""
    yield from _key_problems(config, key)
    yield from _training_value_problems(config, key, value)
    if key in config.evolution.search and not config.allows(key, value):
        low, high = config.evolution.search[key].bounds
        yield f"{key} is in evolution.search, so it must stay from {low:g} to {high:g}"
    window = config.needs.window
    wanted = config.with_hyperparameters({key: value}).algorithm.data_needs().window
    if wanted.rows > window.rows or (key == "algorithm.n_step" and value > window.lookahead):
        yield f"{key} cannot be {value:g}, since that needs longer windows than the run reads; resume it with --set"


def _schedule_problems(config: Config, key: str, schedule: Schedule) -> Iterator[str]:
    if key in config.key_facts() and config.key_facts()[key].only_searched:
        yield f"{key} cannot be scheduled; it can only differ between members, by evolution.search"
    yield from _key_problems(config, key)
    for value in schedule.values:
        yield from _training_value_problems(config, key, value)
    rule = config.evolution.search.get(key)
    if rule and not schedule.starts_from_the_key:
        yield f"{key} is in evolution.search too, so its schedule must start from the member's value; leave out `from`"
    own_values = rule.bounds if rule else [config.value_of(key) or 0]
    values = [*schedule.values, *(own_values if schedule.starts_from_the_key else ())]
    if schedule.shape == "exponential" and not (min(values) > 0 or max(values) < 0):
        yield f"{key} cannot reach or cross 0 with the shape exponential"
    stop = config.stop
    if schedule.in_shares and not stop.has_limit:
        yield f"{key} moves by shares, but the run has no limit; set stop.env_steps, or give `until` in steps"
    if schedule.in_shares and schedule.in_steps and not stop.env_steps:
        yield f"{key} has moments in steps and in shares of the run, which needs stop.env_steps"
    positions = schedule.positions(stop.env_steps)
    if positions != sorted(positions):
        yield f"the moments of {key} are out of order: {', '.join(map(str, schedule.moments))}"


def _key_problems(config: Config, key: str) -> Iterator[str]:
    keys = config.key_facts()
    section = key.partition(".")[0]
    if key not in keys:
        advice = FOREIGN_NAMES.get(key.partition(".")[2]) or suggest(key, _searchable_keys(config))
        yield f"unknown key {shorten(key)}; {advice}"
    if key.partition(".")[2].startswith("initial_"):
        yield f"{key} is read only at the start; did you mean {key.replace('initial_', '')}?"
    changeable = [
        each for each in _searchable_keys(config) if each in config.evolution.search or not keys[each].only_searched
    ]
    if not keys[key].searchable or (keys[key].only_searched and key not in changeable):
        yield f"{key} cannot change while a run trains; these can: {', '.join(changeable)}"
    if section in AUXILIARIES and section not in config.auxiliaries():
        yield f"{key} cannot change, since {section} is switched off; switch it on in the config"
    if key not in config.evolution.search:
        value = config.value_of(key)
        if value is None or (keys[key].zero_is_off and not value):
            yield f"{key} is switched off, so it cannot change; give it a value in the config to start with"
    if key == "actor.noise" and config.needs.table == "rounds" and config.needs.log_probs:
        advice = "; to remove its schedule, set schedules.actor.noise to null" if key in config.schedules else ""
        yield _NO_NOISE_IN_ROUNDS.format(name=config.algorithm.name) + advice


def _why_members_cannot_differ(config: Config, key: str) -> str | None:
    needs, name = config.algorithm.data_needs(), config.algorithm.name
    if key == "replay.samples_per_insert" and needs.on_policy:
        return f"{name} reads each step once"
    if key == "actor.noise_correlation" and not config.can_hold_noise:
        return "this run's noise cannot be held"
    if key == "env.reward_scale" and needs.priority_discount is not None and config.replay.sampler != "uniform":
        return f"the actors of {name} work out priorities with one scale"
    return None


def _training_value_problems(config: Config, key: str, value: float) -> Iterator[str]:
    """A run cannot start with a learning rate of 0, but it may reach one."""
    if value or not key.endswith("learning_rate"):
        advice = "" if value else "; give a small value instead"
        yield from (problem + advice for problem in _value_problems(config, key, value))


def _value_problems(config: Config, key: str, value: float) -> Iterator[str]:
    section_name, _, name = key.partition(".")
    section = getattr(config, section_name)
    try:
        type(section).model_validate(section.model_dump(exclude={"name"}) | {name: value})
    except ValidationError as error:
        yield f"{key} cannot be {value:g}: {error.errors()[0]['msg']}"


def _searchable_keys(config: Config) -> list[str]:
    switched_off = set(AUXILIARIES) - config.auxiliaries().keys()
    switched_off |= set() if config.demonstrations.path else {"demonstrations"}
    keys = config.key_facts()
    return [key for key, facts in keys.items() if facts.searchable and key.partition(".")[0] not in switched_off]
