"""Prints python-api.md from the code: `make reference`."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

import covey

_CHAPTERS = {
    "Training": "train start attach RunHandle LocalRun Summary",
    "Events": "Event ProgressEvent EvaluationEvent CheckpointEvent LessonEvent EndEvent",
    "Reading runs": "open_run SavedRun compare Comparison verify Verification",
    "Policies": "load_policy Policy BoxDistribution evaluate export",
    "Demonstrations": "record write_demonstrations read_demonstrations Demonstrations Episode",
    "Games": "match MatchResult",
    "Many runs": "sweep SweepResult score Results suite SuiteResults",
    "Your own algorithm": "check_algorithm",
    "Errors": "CoveyError InputError RunError",
}
_LONGEST_LINE = 110


def syntax_of(value: Any) -> Any:
    """Gives the syntax tree of a function's or a class's definition."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def signature(name: str, function: Any) -> str:
    """Gives a function's signature as it was written, without `self`, on several lines if it is long."""
    definition = syntax_of(function)
    arguments = definition.args
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
    parts = list(map(_parameter, arguments.args, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        parts.append(f"*{_parameter(arguments.vararg, None) if arguments.vararg else ''}")
    parts += map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parts.append(f"**{_parameter(arguments.kwarg, None)}")
    result = _annotation(definition.returns)
    line = f"{name}({', '.join(parts)}) -> {result}"
    if len(line) > _LONGEST_LINE:
        line = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + f") -> {result}"
    return line


def _parameter(argument: ast.arg, default: ast.expr | None) -> str:
    text = f"{argument.arg}: {_annotation(argument.annotation)}"
    return f"{text} = {ast.unparse(default)}" if default else text


def _annotation(node: ast.expr | None) -> str:
    """One that is in quotes, since its module is imported late, is shown without them."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ast.unparse(node) if node else "Any"


def attribute_rows(kind: type) -> Iterator[tuple[str, str, str]]:
    """Yields the name, type and meaning of each field and property that a class defines itself."""
    has_fields = dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel | tuple)
    body = syntax_of(kind).body
    constructor = [line for each in body if getattr(each, "name", "") == "__init__" for line in each.body]
    for line, following in pairwise([*(body if has_fields else constructor), None]):
        if not isinstance(line, ast.AnnAssign | ast.Assign):
            continue
        target = ast.unparse(line.target if isinstance(line, ast.AnnAssign) else line.targets[0])
        name = target.removeprefix("self.")
        text = following.value if isinstance(following, ast.Expr) else None
        meaning = str(text.value) if isinstance(text, ast.Constant) else ""
        if not name.startswith("_") and (isinstance(line, ast.AnnAssign) if has_fields else target != name):
            yield name, _annotation(line.annotation) if isinstance(line, ast.AnnAssign) else "", meaning
    for name, member in vars(kind).items():
        getter = getattr(member, "fget", None) or getattr(member, "func", None)
        if getter and not name.startswith("_"):
            yield name, _annotation(syntax_of(getter).returns), inspect.getdoc(member) or ""


def entry(name: str) -> Iterator[str]:
    """Yields the section of one public name."""
    value = getattr(covey, name)
    yield f"\n### covey.{name}"
    if not inspect.isclass(value):
        yield f"\n```python\n{signature(name, value)}\n```\n\n{inspect.getdoc(value)}"
        return
    parents = [f"[`{each.__name__}`](#covey{each.__name__.lower()})" for each in value.__bases__ if _is_public(each)]
    yield f"\n{inspect.getdoc(value)}" + (f" It is a kind of {parents[0]}." if parents else "")
    if rows := list(attribute_rows(value)):
        yield "\n| Attribute | Type | Meaning |\n|---|---|---|"
        for attribute, annotation, meaning in rows:
            cells = (f"`{attribute}`", f"`{annotation}`" if annotation else "", " ".join(meaning.split()))
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    for method, function in vars(value).items():
        if inspect.isfunction(function) and not method.startswith("_"):
            yield f"\n```python\n{signature(f'{name}.{method}', function)}\n```\n\n{inspect.getdoc(function)}"


def _is_public(kind: type) -> bool:
    return kind.__name__ in covey.__all__


if unplaced := set(covey.__all__) - set(" ".join(_CHAPTERS.values()).split()):
    raise SystemExit(f"add {', '.join(sorted(unplaced))} to a chapter in {__file__}")
print("# The Python API\n\nGenerated from the code by `make reference`. [python.md](python.md) is the guide, and")
print("[your-algorithm.md](your-algorithm.md) describes `covey.algorithms`.")
for chapter, names in _CHAPTERS.items():
    print(f"\n## {chapter}", *(line for name in names.split() for line in entry(name)), sep="\n")
