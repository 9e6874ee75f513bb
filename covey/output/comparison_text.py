"""Formats a comparison as tables for the terminal."""

import json
import math
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from common.errors import shorten
from common.runs.summary import show_return
from covey.comparison.results import Estimate, Findings, Group

_NOTHING = "-"
_LONGEST_VALUE = 40

Rows = list[list[str]]


def as_text(findings: Findings, width: int) -> str:
    """Returns the tables of runs, of config differences and of scores, and then the notes, to fit `width` columns."""
    has_best = any(run.best is not None for group in findings.groups for run in group.runs)
    parts = [_runs(findings, has_best), _differences(findings, width)]
    parts += [_scores(env, groups, findings.metric, has_best) for env, groups in findings.by_env().items()]
    parts.append(_wrapped(" ".join(_definitions(findings, has_best)), width))
    parts.append([line for note in findings.notes for line in _wrapped(f"* {note}", width, "  ")])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def printable(text: str) -> str:
    """Escapes the characters in a user's text that would break a line or command the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def title_of(group: Group) -> str:
    """Returns a group's letter, with its folder if it has one."""
    return f"{group.name}: {shorten(printable(group.folder), 30)}" if group.folder else group.name


def shown_values(groups: Sequence[Group], key: str) -> list[str]:
    """Formats each group's value of a key."""
    return show_column([group.differences for group in groups], key)


def show_column(configs: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    """Formats each config's value of a key briefly, but at full length if two different ones would look the same."""

    def column(show: Callable[[Any], str]) -> list[str]:
        return [printable(show(config[key])) if key in config else _NOTHING for config in configs]

    exact = column(_as_json)
    for shown in (column(_briefly), column(_plainly)):
        if len(set(shown)) == len(set(exact)):
            return shown
    return exact


def _runs(findings: Findings, has_best: bool) -> list[str]:
    rows = [["group", "run", "seed", "status", "steps", "final", "best" if has_best else "", ""]]
    for group in findings.groups:
        for run in group.runs:
            remarks = [] if run.member is None else [f"member {run.member}"]
            if run.left_out:
                remarks.append("left out" if run.left_out == run.status else f"left out: {run.left_out}")
            scores = [_number(run.final), _number(run.best) if has_best else ""]
            name = printable(run.name)
            rows.append(
                [group.name, name, str(run.seed), run.status, f"{run.env_steps:,}", *scores, "; ".join(remarks)]
            )
    return ["Runs", *_aligned(rows, right={2, 4, 5, 6})]


def _differences(findings: Findings, width: int) -> list[str]:
    """Gives a row to each group or to each key, whichever fits the terminal in one block and is shorter."""
    groups = findings.groups
    if not findings.keys:
        return []
    by_key = [["group", *(group.name for group in groups)]]
    by_key += [[printable(key), *shown_values(groups, key)] for key in findings.keys]
    by_group = [list(row) for row in zip(*by_key, strict=True)]
    layouts = [_in_blocks(by_group, width), _in_blocks(by_key, width)]
    lines = min(layouts, key=lambda lines: ("" in lines, len(lines)))  # an empty line parts two blocks
    if implied := {key for group in groups for key in group.implied}:
        count = "1 more key differs" if len(implied) == 1 else f"{len(implied)} more keys differ"
        lines += _wrapped(f"  ({count} only as a result of these.)", width, "  ")
    return ["Config differences", *lines]


def _in_blocks(rows: Rows, width: int) -> list[str]:
    """Continues a table that is too wide further down, with its first column repeated."""
    first, *widths = (2 + max(map(cell_len, column)) for column in zip(*rows, strict=True))
    blocks: list[list[int]] = []
    used = width
    for column, needed in enumerate(widths, 1):
        if used + needed > width:
            blocks.append([0])
            used = first
        blocks[-1].append(column)
        used += needed
    tables = ([[row[column] for column in block] for row in rows] for block in blocks)
    return [line for table in tables for line in ["", *_aligned(table)]][1:]


def _scores(env: str, groups: Sequence[Group], metric: str, has_best: bool) -> list[str]:
    rows = [["group", "runs", "seeds", "steps", "final", "95% interval"]]
    if has_best:
        rows[0] += ["best", "95% interval"]
    for group in groups:
        counted = len(group.counted)
        runs = str(counted) if counted == len(group.runs) else f"{counted} of {len(group.runs)}"
        seeds = str(group.final.seeds if group.final else 0)
        steps = _NOTHING if group.env_steps is None else f"{group.env_steps:,.0f}"
        best = _estimate(group.best) if has_best else []
        rows.append([title_of(group), runs, seeds, steps, *_estimate(group.final), *best])
    return [printable(f"{metric} on {env}"), *_aligned(rows, right=range(1, 8))]


def _definitions(findings: Findings, has_best: bool) -> Iterator[str]:
    last = "last evaluation during training" if findings.metric.startswith("eval/") else "last point of the metric"
    yield f'"final" is a run\'s {last}.'
    if has_best:
        yield '"best" is its best checkpoint\'s score, which is optimistic, since that score chose it.'
    yield "A group's score is the mean over its seeds, with Student's t interval."


def _estimate(estimate: Estimate | None) -> list[str]:
    if estimate is None or estimate.interval is None:
        return [_number(estimate.mean if estimate else None), _NOTHING]
    low, high = estimate.interval
    # A narrow interval needs more digits than a score usually does.
    if low < high and _number(low) == _number(high):
        decimals = max(0, 1 - math.floor(math.log10(high - low)))
        return [f"{estimate.mean:,.{decimals}f}", f"{low:,.{decimals}f} to {high:,.{decimals}f}"]
    return [_number(estimate.mean), f"{_number(low)} to {_number(high)}"]


def _number(value: float | None) -> str:
    return _NOTHING if value is None else show_return(value)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _plainly(value: Any) -> str:
    return value if isinstance(value, str) and value.strip() else _as_json(value)


def _briefly(value: Any) -> str:
    if isinstance(value, dict):
        return shorten(_as_json(value).replace('"', ""), 2 * _LONGEST_VALUE)
    if isinstance(value, float) and not value.is_integer():
        return repr(float(f"{value:.4g}"))
    return shorten(_plainly(value), _LONGEST_VALUE)


def _aligned(rows: Rows, right: Collection[int] = ()) -> list[str]:
    """Pads cells by the columns that they take on screen. Nothing is cut or folded, so a path can be copied."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        line = ""
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            if width:
                line += f"  {padding}{cell}" if index in right else f"  {cell}{padding}"
        lines.append(line.rstrip())
    return lines


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), min(width, 120), subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
