"""Prints reference.md from the code: `make reference`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from common.config import Config, policies
from common.config.algorithms import ALGORITHMS, AlgorithmConfig
from common.config.algorithms.off_policy import PolicyConfig, QLearningConfig, SoftConfig
from common.config.algorithms.on_policy import OnPolicyConfig
from common.config.algorithms.rollouts import RolloutsConfig
from common.config.curriculum import Lesson, Until
from common.config.foreign_names import ADVICE
from common.config.keys import Key, keys_of
from common.config.schedules import Schedule
from common.config.sources import PRESETS, preset_names
from common.config.values import Section
from common.config.variants import VARIANTS
from covey.cli import app

_FAMILIES: list[tuple[str, type[Section], type[Section] | None]] = [
    ("Every algorithm", AlgorithmConfig, None),
    ("Those that use replay", QLearningConfig, AlgorithmConfig),
    ("Those of them that have a policy network: all but `dqn`", PolicyConfig, QLearningConfig),
    ("`sac`, `tqc` and `apex_sac`", SoftConfig, PolicyConfig),
    ("Those that read rollouts", RolloutsConfig, AlgorithmConfig),
    ("Those of them that have a policy network: all but `pqn`", OnPolicyConfig, RolloutsConfig),
]


def key_rows(section: type[Section], skip: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yields the table of one section's keys."""
    yield "| Key | Default | Meaning | Notes |\n|---|---|---|---|"
    for name, field in section.model_fields.items():
        if name not in skip:
            default = (
                "required" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            )
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
            key = field.alias or name
            yield f"| `{key}` | {default} | {field.description}{listed} | {notes(keys_of(section)[key])} |"


def notes(key: Key) -> str:
    """Describes the facts about a key that a user needs."""
    facts = {"searchable": key.searchable, "fixed": key.fixed_on_resume is True, "path": key.path}
    aliases = [f"also `{alias}`" for alias in key.aliases]
    return ", ".join([*aliases, *(name for name, holds in facts.items() if holds)])


def algorithm_lines() -> Iterator[str]:
    """Yields the keys that all algorithms have, then those of each family, and then what each algorithm adds."""
    for title, family, parent in _FAMILIES:
        yield f"\n#### {title}\n"
        yield from key_rows(family, inherited_keys(family, parent))
    for name, section in ALGORITHMS.items():
        yield f"\n#### name: {name}\n\n{section.model_fields['name'].description}"
        parent = next(family for _, family, _ in reversed(_FAMILIES) if issubclass(section, family))
        skipped = inherited_keys(section, parent)
        if section.model_fields.keys() - skipped:
            yield ""
            yield from key_rows(section, skipped)


def inherited_keys(section: type[Section], parent: type[Section] | None) -> frozenset[str]:
    """Gives `name`, and the keys that an earlier table has already given with the same default and meaning."""
    same = {"name"}
    for name, field in parent.model_fields.items() if parent else ():
        own = section.model_fields[name]
        if (own.default, own.description) == (field.default, field.description):
            same.add(name)
    return frozenset(same)


def config_lines() -> Iterator[str]:
    """Yields each section of the config."""
    for name, field in Config.model_fields.items():
        yield f"\n### {name}\n\n{field.description}"
        if name == "algorithm":
            yield from algorithm_lines()
        elif name in VARIANTS:
            key, kinds, _ = VARIANTS[name]
            for kind, section in kinds.items():
                yield f"\n#### {key}: {kind}\n\n{section.model_fields[key].description}\n"
                yield from key_rows(section, frozenset({key}))
        elif name == "curriculum":
            yield from ("", *key_rows(Lesson), "\n#### until\n", *key_rows(Until))
        elif name == "policies":
            yield from ("", *key_rows(policies.PolicyConfig))
        elif name == "schedules":
            yield from ("", *key_rows(Schedule))
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield ""
            yield from key_rows(field.annotation)


def command_lines() -> Iterator[str]:
    """Yields each command with a table of its flags."""
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        shown = [f"[{each.metavar}...]" if each.hidden else each.metavar for each in arguments]
        yield f"\n### {' '.join(['covey', name, *shown])}\n\n{command.help}\n"
        yield "| Flag | Default | Meaning |\n|---|---|---|"
        for flag in (each for each in command.params if each not in arguments):
            default = "" if flag.default is None or flag.default is False else f"`{flag.default}`"
            yield f"| `{flag.opts[0]}` | {default} | {flag.help} |"


def preset_lines() -> Iterator[str]:
    """Yields the table of presets, each described by its first comment."""
    yield "\n| Preset | What it is |\n|---|---|"
    for name in preset_names():
        first_line = (PRESETS / f"{name}.yaml").read_text(encoding="utf-8").splitlines()[0]
        yield f"| `{name}` | {first_line.removeprefix('# ')} |"


print("# Reference\n\nGenerated from the code by `make reference`.")
print("\n## Presets", *preset_lines(), sep="\n")
print("\n## Commands\n\nA flag such as `--evolver-host` can also be given as the variable `COVEY_EVOLVER_HOST`.")
print("`actor`, `learner`, `evolver` and `replay-server` are also commands of their own.", *command_lines(), sep="\n")
print("\n## Config keys\n\n*Also* marks an alias. A *searchable* key may be in `evolution.search` or `schedules`,")
print("a *fixed* one cannot change when a run is resumed, and a *path* is relative to the config that gives it.")
print(*config_lines(), sep="\n")
print("\n## Names from Stable-Baselines3 and CleanRL\n\nThose with an exact twin are aliases, in the tables above.")
print("These have none, or like `n_steps` only in some algorithms. Covey refuses them with this advice.")
print("\n\n| Names | Instead |\n|---|---|")
for names, advice in ADVICE.items():
    print(f"| {', '.join(f'`{name}`' for name in names.split())} | {advice.replace('*', 'x')} |")
