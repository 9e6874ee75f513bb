"""Draws the curves of a comparison."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from common.errors import shorten
from covey.comparison.results import Findings, Group
from covey.output.comparison_legend import legend_labels
from covey.output.comparison_text import printable
from covey.output.curves import keep_as_text, style_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # C7 is grey, which is kept for the other groups
_GREY = "0.78"


def draw_comparison(findings: Findings) -> "Figure":
    """Returns a figure with a panel for each environment, which shows each group's mean and range over its seeds."""
    from matplotlib.figure import Figure  # slow to import

    by_env = findings.by_env()
    columns = math.ceil(math.sqrt(len(by_env) / 3))
    rows = math.ceil(len(by_env) / columns)
    figure = Figure(dpi=110, layout="constrained")
    height = 4.2 if len(by_env) == 1 else 3.0
    for index, (env, groups) in enumerate(by_env.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        legend_lines = _draw_panel(axes, groups, findings)
        height = max(height, 0.8 + 0.15 * legend_lines)
        axes.set_title(shorten(printable(env), 70), loc="left")
        axes.set(xlabel="environment steps", ylabel=shorten(printable(findings.metric), 36))
    figure.set_size_inches(10 * columns, height * rows + 0.3)
    figure.supxlabel(_caption(findings.groups), fontsize="small", color="0.35")
    keep_as_text(figure)
    return figure


def _draw_panel(axes: "Axes", groups: Sequence[Group], findings: Findings) -> int:
    """Returns how many lines of text the legend has."""
    from matplotlib.lines import Line2D

    drawn = [group for group in groups if any(run.curve.values for run in group.runs)]
    coloured = sorted(drawn, key=lambda group: group.final is None)[: len(_COLOURS)]  # more could not be told apart
    colours = {group.name: colour for group, colour in zip(coloured, _COLOURS, strict=False)}
    for group in sorted(drawn, key=lambda group: group.name in colours):  # the grey ones go underneath
        _draw_group(axes, group, colours.get(group.name))
    labels = legend_labels(groups, findings.keys)
    legend: list[Line2D] = []
    for group in coloured:
        line = Line2D([], [], color=colours[group.name], label=labels[group.name])
        line.set_linestyle("-" if group.counted else "--")
        legend.append(line)
    if len(drawn) > len(coloured):
        legend.append(Line2D([], [], color=_GREY, label=f"{len(drawn) - len(coloured)} more, as in the tables"))
    if len(groups) > len(drawn):
        names = shorten(", ".join(group.name for group in groups if group not in drawn), 30)
        legend.append(Line2D([], [], linestyle="none", label=f"no points: {names}"))
    axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")
    style_axes(axes, in_steps=True)
    if not drawn:
        axes.set(xticks=[], yticks=[])
    return sum(str(line.get_label()).count("\n") + 2 for line in legend)


def _draw_group(axes: "Axes", group: Group, colour: str | None) -> None:
    mean = group.curve
    style: dict[str, Any] = {"color": colour or _GREY, "markersize": 4}
    axes.plot(mean.env_steps, mean.mean, linewidth=1.8 if colour else 0.8, **style)
    if colour and len(mean.env_steps) > 1:
        axes.fill_between(mean.env_steps, mean.lowest, mean.highest, color=colour, alpha=0.16, linewidth=0)
    for run in group.runs:
        steps = run.curve.env_steps
        values = run.curve.values
        if run.left_out:
            axes.plot(steps, values, "--x", markevery=[-1] if steps else [], linewidth=1, **style)
            continue
        # Where not all seeds have points there is no mean, so each run is drawn alone.
        start, end = (mean.env_steps[0], mean.env_steps[-1]) if mean.env_steps else (steps[0], steps[0])
        before = [*(step for step in steps if step < start), start]
        after = [end, *(step for step in steps if step > end)]
        axes.plot(before, np.interp(before, steps, values), linewidth=0.7, **style)
        axes.plot(after, np.interp(after, steps, values), "-o", markevery=[-1], linewidth=0.7, **style)


def _caption(groups: Sequence[Group]) -> str:
    parts = []
    if any(len(group.counted) > 1 for group in groups):
        parts += ["Thick line: the mean over seeds.", "Band: the lowest to the highest seed."]
    if any(group.counted for group in groups):
        parts.append("Dot: a run's final score.")
    if any(run.left_out and run.curve.values for group in groups for run in group.runs):
        parts.append("Dashed, with a cross: a run that is left out.")
    return "  ".join(parts)
