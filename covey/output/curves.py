"""Draws learning curves as a picture."""

import io
from collections.abc import Mapping

Point = tuple[int, float, float]
"""Environment steps, seconds and return."""


def draw_curves(title: str, curves: Mapping[str, tuple[list[Point], Point]]) -> bytes:
    """Returns a PNG that plots each curve by steps and by minutes, with its final score as a dot."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(9, 2.8), dpi=90, layout="constrained")
    by_steps, by_minutes = figure.subplots(1, 2, sharey=True)
    for label, (points, final) in curves.items():
        for axes, column, unit in ((by_steps, 0, 1), (by_minutes, 1, 60)):
            (line,) = axes.plot([point[column] / unit for point in points], [point[2] for point in points], label=label)
            axes.plot(final[column] / unit, final[2], "o", color=line.get_color())
    by_steps.set(xlabel="environment steps", ylabel="evaluation return")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_minutes.set(xlabel="minutes")
    by_minutes.legend(frameon=False)
    for axes in (by_steps, by_minutes):
        axes.set_xlim(left=0)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, parse_math=False)
    file = io.BytesIO()
    figure.savefig(file, format="png", metadata={"Software": None})
    return file.getvalue()
