"""Draws learning curves as a picture."""

import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PICTURE_FORMATS = ("png", "svg", "pdf")

Point = tuple[int, float, float]
"""Environment steps, seconds and return."""


def draw_curves(title: str, curves: Mapping[str, tuple[list[Point], Point]]) -> bytes:
    """Returns a PNG that plots each curve by steps and by minutes, with its final score as a dot."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(9, 2.8), dpi=90, layout="constrained")
    by_steps, by_minutes = figure.subplots(1, 2, sharey=True)
    for label, (points, final) in curves.items():
        for axes, column, unit in ((by_steps, 0, 1), (by_minutes, 1, 60)):
            (line,) = axes.plot([point[column] / unit for point in points], [point[2] for point in points], label=label)
            axes.plot(final[column] / unit, final[2], "o", color=line.get_color())
    by_steps.set(xlabel="environment steps", ylabel="evaluation return")
    by_minutes.set(xlabel="minutes")
    by_minutes.legend(frameon=False)
    style_axes(by_steps, in_steps=True)
    style_axes(by_minutes, in_steps=False)
    figure.suptitle(title)
    keep_as_text(figure)
    return picture_of(figure, "png")


def style_axes(axes: "Axes", in_steps: bool) -> None:
    """Gives a plot the look that all of Covey's have. Call it once the curves are drawn."""
    from matplotlib.ticker import EngFormatter

    if in_steps:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def keep_as_text(figure: "Figure") -> None:
    """Has a figure's labels drawn as they were typed: `$` starts no formula, and no character becomes an empty box.

    A character that the usual font lacks is taken from any other on this machine, or else written as its code.
    """
    from matplotlib.text import Text

    for label in figure.findobj(Text):
        if not (text := label.get_text()):
            continue
        label.set_parse_math(False)
        families = {each: _family_with(each) for each in text if not each.isascii()}
        label.set_text("".join(each if families.get(each, True) else ascii(each)[1:-1] for each in text))
        label.set_fontfamily([*label.get_fontfamily(), *dict.fromkeys(filter(None, families.values()))])


def picture_of(figure: "Figure", file_format: str) -> bytes:
    """Returns the contents of a figure's file, in one of `PICTURE_FORMATS`."""
    file = io.BytesIO()
    figure.savefig(file, format=file_format, metadata={"Software": None} if file_format == "png" else None)
    return file.getvalue()


@cache
def _family_with(character: str) -> str | None:
    from matplotlib import font_manager

    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name != "DejaVu Sans"):
        is_plain = (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
        if is_plain and Path(font.fname).is_file() and font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None
