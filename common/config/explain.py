"""Turns pydantic's report into a message that names the file, the line, the key and the likely fix."""

import re
import reprlib
from collections.abc import Mapping

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from common.config.environments import WrapperConfig
from common.config.evolution import Normal, Rule
from common.config.schema import Config
from common.config.values import Section
from common.config.variants import VARIANTS
from common.errors import suggest

_MOST_SHOWN = 5


def explain(error: ValidationError, origins: Mapping[str, str]) -> str:
    problems = error.errors()
    # A misspelt key also makes the right one missing, and only the first is worth saying.
    problems = [problem for problem in problems if problem["type"] != "missing"] or problems
    lines = dict.fromkeys(_explain_one(problem, origins) for problem in problems[:_MOST_SHOWN])
    return "\n".join(lines)


def _explain_one(problem: ErrorDetails, origins: Mapping[str, str]) -> str:
    path = [str(part) for part in problem["loc"]]
    variant = path.pop(1) if len(path) > 1 and path[0] in VARIANTS else None
    if problem["type"] == "union_tag_invalid":
        path.append(VARIANTS[path[0]].key)
    key = ".".join(path)
    prefixes = (".".join(path[:length]) for length in range(len(path), -1, -1))
    origin = next((origins[prefix] for prefix in prefixes if prefix in origins), None)
    if origin is None or problem["type"] == "extra_forbidden":
        origin = origins.get(key) or next((at for name, at in origins.items() if name.startswith(f"{key}.")), origin)
    text = _describe(problem, path, variant)
    return f"{origin}: {text}" if origin else text


def _describe(problem: ErrorDetails, path: list[str], variant: str | None) -> str:
    key, given = ".".join(path), problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key {key}; {_advise_on_key(path, variant)}"
        case "missing":
            return f"{'env.id' if key == 'env' else key} is required"
        case "union_tag_invalid" if given[path[-1]] is None:
            return f"{key} is empty; choose from {', '.join(VARIANTS[path[0]].kinds)}"
        case "union_tag_invalid":
            name = VARIANTS[path[0]].choose(given)
            return f"unknown {key} {name!r}; {suggest(name, VARIANTS[path[0]].kinds)}"
        case "literal_error":
            choices = re.findall(r"'(.*?)'", problem["ctx"]["expected"])
            return f"unknown {key} {_shown(given)}; {suggest(str(given), choices)}"
        case "model_type" | "dict_type":
            return f"{key} must hold keys and values, not {_shown(given)}"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if isinstance(given, dict) and problem["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key} {message[0].lower()}{message[1:]} (got {_shown(given)})"


def _shown(value: object) -> str:
    return (
        {None: "null", True: "true", False: "false"}[value] if isinstance(value, bool | None) else reprlib.repr(value)
    )


def _advise_on_key(path: list[str], variant: str | None) -> str:
    *parents, name = path
    sections = {section: _keys(field.annotation) for section, field in Config.model_fields.items()}
    for section, variants in VARIANTS.items():
        sections[section] = _keys(variants.kinds[variant if variant and path[0] == section else variants.choose({})])
    kinds = VARIANTS[path[0]].kinds if variant and len(parents) == 1 else {}
    if owners := [other for other, kind in kinds.items() if name in _keys(kind)]:
        return f"it belongs to {' and '.join(owners)}, not to {variant}"
    if len(parents) < 2 and (homes := [f"{section}.{name}" for section, keys in sections.items() if name in keys]):
        return f"did you mean {' or '.join(homes)}?"
    if not parents:
        return suggest(name, [*sections, "extends"])
    nested = WrapperConfig if parents[0] == "env" else Normal if parents[-1] == "normal" else Rule
    return suggest(name, sections[parents[0]] if len(parents) == 1 else _keys(nested))


def _keys(kind: object) -> list[str]:
    if not (isinstance(kind, type) and issubclass(kind, Section)):
        return []
    return [field.alias or name for name, field in kind.model_fields.items()]
