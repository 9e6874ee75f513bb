"""Prints reference.md from the code: `make reference`."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from common.config import Config
from common.config.layers import PRESETS, preset_names
from common.config.values import Section
from common.config.variants import VARIANTS
from covey.cli import app


def key_rows(section: type[Section], skip: frozenset[str] = frozenset()) -> Iterator[str]:
    yield "| Key | Default | Meaning |\n|---|---|---|"
    for name, field in section.model_fields.items():
        if name not in skip:
            default = (
                "required" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            )
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
            yield f"| `{field.alias or name}` | {default} | {field.description}{listed} |"


def config_lines() -> Iterator[str]:
    for name, field in Config.model_fields.items():
        yield f"\n### {name}\n\n{field.description}"
        if name in VARIANTS:
            key, kinds, _ = VARIANTS[name]
            for kind, section in kinds.items():
                yield f"\n#### {key}: {kind}\n\n{section.model_fields[key].description}\n"
                yield from key_rows(section, frozenset({key}))
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield ""
            yield from key_rows(field.annotation)


def command_lines() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    for name, command in group.commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield f"\n### {' '.join(['covey', name, *(each.metavar for each in arguments)])}\n\n{command.help}\n"
        yield "| Flag | Default | Meaning |\n|---|---|---|"
        for flag in (each for each in command.params if each not in arguments):
            default = "" if flag.default is None or flag.default is False else f"`{flag.default}`"
            yield f"| `{flag.opts[0]}` | {default} | {flag.help} |"


def preset_lines() -> Iterator[str]:
    yield "\n| Preset | What it is |\n|---|---|"
    for name in preset_names():
        yield f"| `{name}` | {(PRESETS / f'{name}.yaml').read_text().splitlines()[0].removeprefix('# ')} |"


print("# Reference\n\nGenerated from the code by `make reference`.")
print("\n## Presets", *preset_lines(), sep="\n")
print("\n## Commands\n\nA flag such as `--evolver-host` can also be given as the variable `COVEY_EVOLVER_HOST`.")
print("`actor`, `learner`, `evolver` and `replay-server` are also commands of their own.", *command_lines(), sep="\n")
print("\n## Config keys", *config_lines(), sep="\n")
