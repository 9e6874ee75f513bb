"""Knows the keys that a config accepts but does not use, so that a sweep does not spend its trials on them."""

from collections.abc import Iterator

from common.config import Config
from common.config.auxiliaries import AUXILIARIES
from common.config.layers import flatten
from common.data.spec import EnvSpec

_BOOKKEEPING = "tracking checkpoint.keep checkpoint.every_seconds evaluation.video replay.snapshot_seconds env.version"
_SWITCHES = (
    "rnd.bonus rnd.candidates curiosity.model views.method prediction.transition prediction.reward "
    "prediction.observation"
)
_TUNING = "temperature_learning_rate initial_temperature target_entropy discrete_entropy lowest_temperature"


def why_unused(key: str, config: Config, spec: EnvSpec | None) -> str | None:
    """Says why a dotted key has no effect on a config's training, or gives None if it has one."""
    if key in _SWITCHES.split():
        return None
    for prefix, reason in _unused(config, spec):
        if f"{key}.".startswith(f"{prefix}."):
            return reason
    return None


def _unused(config: Config, spec: EnvSpec | None) -> Iterator[tuple[str, str]]:
    """Yields each key or section that is not used, with the reason."""
    for key in config.evolution.search:
        yield key, "evolution.search gives each member its own value"
    for key, schedule in config.schedules.items():
        if not schedule.starts_from_the_key:
            yield key, "its schedule has a first value of its own"
    for name in AUXILIARIES - config.auxiliaries().keys():
        yield name, f"{name} is switched off"
    if config.curriculum:
        for key in set.intersection(*({key for key, _ in flatten(lesson.env)} for lesson in config.curriculum)):
            if key in dict(flatten(config.evaluation.env)) or not config.evaluation.env:
                yield f"env.{key}", "every lesson of the curriculum sets it"
    for is_so, section, names, reason in _conditions(config, spec):
        if is_so:
            yield from ((section + name, reason) for name in names.split())


def _conditions(config: Config, spec: EnvSpec | None) -> list[tuple[object, str, str, str]]:
    values = dict(config.algorithm)
    own_rates = [values.get(f"{part}_learning_rate") for part in ("policy", "critic")]
    method = config.evolution.method
    always: list[tuple[object, str, str, str]] = [
        (True, "", _BOOKKEEPING, "it changes only what is recorded"),
        (config.needs.on_policy, "", "replay", f"{config.algorithm.name} has no replay buffer"),
        (config.replay.sampler == "uniform", "replay.", "alpha beta beta_updates", "replay.sampler is uniform"),
        (config.replay.sampler != "uniform", "replay.", "recency", "replay.sampler is not uniform"),
        (not config.network.normalize, "network.", "damp_sparse_inputs", "network.normalize is off"),
        (config.network.layer_norm is True, "network.", "leaky_critics", "network.layer_norm is on"),
        (config.network.memory == "none", "network.", "memory_size", "network.memory is none"),
        (config.actor.noise_kind != "ou", "actor.", "ou_theta", "actor.noise_kind is not ou"),
        (
            not config.actor.noise and "actor.noise" not in config.evolution.search,
            "actor.",
            "noise_half_life",
            "actor.noise is 0",
        ),
        (method == "none", "evolution.", "scores generation_seconds fraction redraw", "evolution.method is none"),
        (method != "cem", "evolution.", "max_deviation retire_after", "evolution.method is not cem"),
    ]
    if config.algorithm.file:  # its keys may mean anything
        return always
    return [
        *always,
        (values.get("target_every"), "algorithm.", "tau", "algorithm.target_every copies the target networks whole"),
        (values.get("temperature") is not None, "algorithm.", _TUNING, "algorithm.temperature is fixed"),
        (values.get("correction") == "none", "algorithm.", "trace_lambda rho_bar c_bar", "there is no correction"),
        (
            None not in own_rates and not config.auxiliaries(),
            "algorithm.",
            "learning_rate",
            "the policy and the critics have learning rates of their own",
        ),
        (spec and not spec.continuous, "algorithm.", "target_entropy", "the actions are discrete"),
        (spec and not spec.branches, "algorithm.", "discrete_entropy lowest_temperature", "the actions are continuous"),
    ]
