"""Writes a config for workers, which may run an older Covey that refuses the keys that it does not know."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from common.config.schema import Config

_NEWER_SECTIONS = ("policies", "curriculum", "schedules", "deterministic")  # workers of release 0.1 do not know them


def for_workers(config: "Config", first_release: bool) -> str:
    """Gives a config as JSON, without the newer keys that are not in use."""
    unused: dict[str, Any] = {name: True for name in _NEWER_SECTIONS if not getattr(config, name)}
    if not config.self_play.enabled:
        unused["self_play"] = True
    if not config.demonstrations.path:
        unused["demonstrations"] = True
    if not config.gail.is_on:
        unused["gail"] = True
    if first_release or config.effort == "balanced":  # the keys that it chose are all there
        unused["effort"] = True
    if first_release and config.actor.noise_correlation == "auto":
        unused["actor"] = {"noise_correlation"}
    if first_release and config.network.layer_norm == "auto":  # a learner's orders settle it
        unused["network"] = {"layer_norm"}
    for section, key, is_used in _newer_keys(config, first_release):
        if not is_used:
            unused.setdefault(section, set()).add(key)
    return config.model_dump_json(exclude=unused | {"tracking": True})  # only the evolver tracks


def newer_keys_in_use(config: "Config") -> list[str]:
    """Gives the dotted keys that keep workers of release 0.1 from reading this config."""
    keys = [f"{section}.{key}" for section, key, is_used in _newer_keys(config, first_release=True) if is_used]
    keys = [key for key in keys if key != "env.raw_order"]  # only its default is newer
    has_newer_value = {
        "env.kind": config.env.abilities.is_game,
        "self_play": config.self_play.enabled,
        "demonstrations": bool(config.demonstrations.path),
        "algorithm.name": config.algorithm.name == "pqn",
        "network.cnn": config.network.cnn in ("light", "minatar", "board"),
        "evaluation.episodes": config.evaluation.episodes == 0,
        "evaluation.best_by": config.evaluation.best_by not in ("return", "success"),
        **{f"{name}.learning_rate": each.learning_rate == 0 for name, each in config.auxiliaries().items()},
    }
    keys += [key for key, is_newer in has_newer_value.items() if is_newer]
    return keys + [name for name in _NEWER_SECTIONS if getattr(config, name)]


def refinements_in_use(config: "Config") -> list[str]:
    """Gives the dotted keys that workers of release 0.1 do without, though this config has them on."""
    keys = [key for key, facts in config.key_facts().items() if facts.is_refinement and config.value_of(key)]
    return [*keys, "actor.noise_correlation"] if config.actor.noise_correlation == "auto" else keys


def _newer_keys(config: "Config", first_release: bool) -> Iterator[tuple[str, str, bool]]:
    """Yields each newer key with its section, and says whether a worker needs to be told its value."""
    for name, section in config.sections():
        facts = section.key_facts()
        for key, field in type(section).model_fields.items():
            if key not in facts or not facts[key].after_first_release:
                continue
            value = getattr(section, key)
            is_used = value != field.get_default(call_default_factory=True)
            if key == "normalize_rewards":  # a worker would otherwise derive it again
                is_used = not (first_release or value) or (value and config.relies_on_reward_unit)
            elif first_release and (key == "import_path" or value == facts[key].in_first_release):
                is_used = False  # that release does the same without being told
            elif first_release and facts[key].is_refinement:
                is_used = False
            yield name, key, is_used
