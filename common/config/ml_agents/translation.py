"""Recognises a trainer file, and puts its translated parts together as one layer."""

from collections.abc import Collection, Iterator, Mapping
from itertools import count
from typing import Any

from common.config.layers import Layer
from common.config.ml_agents.behaviours import OLD_FORMAT, TRAINERS, policy_settings
from common.config.ml_agents.parameters import Run, parameter_settings
from common.config.ml_agents.reading import KeyPath, Reader, Setting, Settings, TrainerFile
from common.config.ml_agents.run import league_settings, limit_settings, list_command_options, player_settings
from common.config.policies import MAX_POLICIES, as_policy_name
from common.config.schema import Config

_COVEY_KEYS = {*Config.model_fields, "extends"}
_OWN_KEYS = {"behaviors", "behaviours", "default_settings"}
_OTHER_KEYS = {"environment_parameters", "env_settings", "engine_settings", "checkpoint_settings", "torch_settings"}
_OLD_KEYS = {"trainer", "trainer_type", "time_horizon", "summary_freq", "hidden_units", "num_epoch"}
_SWITCHED_OFF = {"curiosity.model": "none", "rnd.bonus": 0.0}
_IN_EVERY_ALGORITHM = ("algorithm.gamma", "algorithm.learning_rate")
_WITH_OWN_NAMES = ("schedules", "env.parameters")  # a dot in a name within these does not nest

Placed = dict[KeyPath, Setting]


def is_trainer_config(document: Mapping[str, Any]) -> bool:
    """Says whether a document was written for ML-Agents, in any of its releases."""
    if _OWN_KEYS & document.keys():
        return True
    return not _covey_keys(document) and bool(_OTHER_KEYS & document.keys() or _old_behaviours(document))


def translate(document: Mapping[str, Any], name: str | None = None, lines: Mapping[str, int] | None = None) -> Layer:
    """Gives the layer that a trainer config stands for. `name` and `lines` are its file's, if it has one.

    Its paths are relative to the current directory, as they are in ML-Agents.
    """
    file = TrainerFile(name, lines or {})
    _check_format(document, file)
    root = Reader(file, (), [((), document)])
    defaults = root.section("default_settings")
    behaviours = _behaviours(root.section("behaviors"), defaults)
    trained = list(behaviours.values()) or [defaults]
    league = league_settings(trained)
    # ML-Agents completes default_settings first, so a behaviour's own signals are then added to the default one.
    inherits_reward = defaults.whole.is_given and not defaults.get("reward_signals").is_given
    is_alone = len(behaviours) == 1 and not league
    policies = {name: policy_settings(behaviour, inherits_reward, is_alone) for name, behaviour in behaviours.items()}
    is_plain = is_alone and trained[0].word("trainer_type", "ppo", TRAINERS).value != "poca"
    trains_others = not policies or (defaults.whole.is_given and not is_plain)

    if is_plain:
        ((behaviour, settings),) = policies.items()
        placed = _placed(settings | {"env.behavior": behaviours[behaviour].whole.becomes(behaviour)})
        if defaults.whole.is_given:
            file.remark(
                defaults.whole, f"only {behaviour} is trained; to train other behaviours, name them in behaviors"
            )
    else:
        placed = _shared_out(policies, policy_settings(defaults) if trains_others else None)
    limits = limit_settings(trained, trains_others and bool(policies))
    placed |= _placed(player_settings(root) | limits | league)
    parameters = root.section("environment_parameters")
    if not parameters.whole.is_given:
        parameters = root.section("parameter_randomization")  # its name in release 3
    placed |= _placed(parameter_settings(parameters, Run(limits["stop.env_steps"].value, behaviours, trains_others)))
    list_command_options(root)
    return _as_layer(placed, file)


def _covey_keys(document: Mapping[str, Any]) -> list[str]:
    return [key for key in map(str, document) if key.partition(".")[0] in _COVEY_KEYS]


def _old_behaviours(document: Mapping[str, Any]) -> list[str]:
    return [str(name) for name, keys in document.items() if isinstance(keys, Mapping) and _OLD_KEYS & keys.keys()]


def _check_format(document: Mapping[str, Any], file: TrainerFile) -> None:
    if "behaviours" in document:
        raise file.error(("behaviours",), "ML-Agents spells this key behaviors")
    if not _OWN_KEYS & document.keys() and (old := _old_behaviours(document)):
        raise file.error((old[0],), OLD_FORMAT)
    if ours := _covey_keys(document):
        raise file.error(
            (ours[0],),
            "this is one of Covey's keys, in a trainer config of ML-Agents; give it with --set, "
            "or in a file of its own that names the trainer file in `extends`",
        )


def _behaviours(section: Reader, defaults: Reader) -> dict[str, Reader]:
    names = section.names()
    if len(names) > MAX_POLICIES:
        raise section.file.error(section.path, f"a run may have at most {MAX_POLICIES} behaviours")
    return {name: section.section(name).over(defaults) for name in names}


def _shared_out(policies: Mapping[str, Settings], defaults: Settings | None) -> Placed:
    """Puts one whole set of keys at the top level, and gives each policy only those that are its own.

    That set is `default_settings`, for the behaviours that the file does not name, or else the first behaviour's.
    """
    top = defaults or next(iter(policies.values()))
    placed = _placed(top)
    disputed = {key for settings in policies.values() for key in _differing(settings, top)}
    taken: set[str] = set()
    for behaviour, settings in policies.items():
        name = _unused_name(behaviour, taken)
        taken.add(name.lower())
        own = set(_differing(settings, top)) if defaults else disputed
        if settings["algorithm.name"].value != top["algorithm.name"].value:  # it then inherits few keys
            own = own | {key for key in settings if key.startswith("algorithm.") and key not in _IN_EVERY_ALGORITHM}
        here = Setting([behaviour], ("behaviors", behaviour))
        kept = {"agents": here} | {key: setting for key, setting in settings.items() if key in own}
        for key in (key for key in top if key not in settings):
            if key in _SWITCHED_OFF or key.startswith("schedules."):
                kept[key] = here.becomes(_SWITCHED_OFF.get(key))
        placed |= _placed(kept, ("policies", name))
    return placed


def _differing(settings: Settings, top: Settings) -> Iterator[str]:
    return (key for key, setting in settings.items() if key not in top or top[key].value != setting.value)


def _unused_name(behaviour: str, taken: Collection[str]) -> str:
    name = as_policy_name(behaviour)
    numbered = (f"{name[:58]}_{number}" for number in count(2))
    return name if name.lower() not in taken else next(each for each in numbered if each.lower() not in taken)


def _placed(settings: Settings, within: KeyPath = ()) -> Placed:
    return {(*within, *_path(key)): setting for key, setting in settings.items()}


def _path(key: str) -> KeyPath:
    for section in _WITH_OWN_NAMES:
        if key.startswith(f"{section}."):
            return *section.split("."), key.removeprefix(f"{section}.")
    return tuple(key.split("."))


def _as_layer(placed: Placed, file: TrainerFile) -> Layer:
    layer = Layer(origins={"": file.origin(())}, warnings=file.warnings())
    for path, setting in placed.items():
        section = layer.values
        for name in path[:-1]:
            section = section.setdefault(name, {})
        section[path[-1]] = setting.value
        layer.origins[".".join(path)] = file.origin(setting.path)
    return layer
