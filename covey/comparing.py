"""`covey compare`: groups runs by their configs, and compares the groups' scores over seeds."""

import posixpath
import shutil
import statistics
import string
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from common.errors import InputError, shorten
from common.files import check_writable, user_path
from common.runs.summary import Summary
from covey.comparison.estimates import estimate, mean_curve
from covey.comparison.finding import find_runs
from covey.comparison.grouping import SameConfig, differing_keys, group_by_config
from covey.comparison.notes import notes_on
from covey.comparison.reading import Record, read_record
from covey.comparison.results import RETURN, Findings, Group
from covey.output.comparison_plot import draw_comparison
from covey.output.comparison_text import as_text
from covey.output.curves import PICTURE_FORMATS, picture_of
from covey.output.saving import save
from covey.saved_run import RunSource, suggest_metric

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Comparison(Findings):
    """The result of `covey.compare`: the `metric`, the `keys` that differ, the `groups` of runs, and `notes` on them.

    Printing it gives the tables, and a notebook shows it as the curves.
    """

    def figure(self) -> "Figure":
        """Draws the curves as a matplotlib figure, with a panel for each environment."""
        return draw_comparison(self)

    def to_frame(self) -> "pd.DataFrame":
        """Returns a row for each run, with its group, its scores, and a column for each config key that differs."""
        import pandas as pd  # slow to import

        rows = [
            {"group": group.name, **run.model_dump(), **{key: group.differences.get(key) for key in self.keys}}
            for group in self.groups
            for run in group.runs
        ]
        return pd.DataFrame(rows)

    def __str__(self) -> str:
        return as_text(self, shutil.get_terminal_size((120, 24)).columns)

    def __repr__(self) -> str:
        runs = sum(len(group.runs) for group in self.groups)
        return f"<Comparison of {self.metric}: runs={runs}, groups={len(self.groups)}>"

    def _repr_png_(self) -> bytes:
        return picture_of(self.figure(), "png")


def compare(
    runs: RunSource | Iterable[RunSource],
    *more: RunSource,
    metric: str = RETURN,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Comparison:
    """Groups runs by config, and prints how the configs differ and how they scored, with intervals over seeds.

    Each of `runs` is a run, or a folder with runs at any depth. A run's final score is the last point of `metric`. Only
    runs that met their stop condition count in a group's means, and the others are listed with the reason.
    `out` is a .png, .svg or .pdf file for the curves. `quiet` prints nothing.
    """
    picture = None if out is None else _picture_path(out)
    sources = [runs] if isinstance(runs, str | Summary) or not isinstance(runs, Iterable) else list(runs)
    records, notes = _read([*sources, *more], metric)
    same_configs = group_by_config(records, metric)
    envs = list(dict.fromkeys(record.config.env.id for record in records))
    same_configs.sort(key=lambda same: envs.index(same.records[0].config.env.id))
    keys, implied = differing_keys(same_configs)
    groups = [_group(_letters(index), same, keys, implied) for index, same in enumerate(same_configs)]
    _name_folders(groups)
    compared = [(group, same.records) for group, same in zip(groups, same_configs, strict=True)]
    comparison = Comparison(metric=metric, keys=keys, groups=groups, notes=[*notes_on(compared, metric), *notes])
    if picture:
        save(picture, [picture_of(comparison.figure(), picture.suffix[1:].lower())])
    if not quiet:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # which may lack the characters of a user's text
        print(str(comparison).encode(encoding, "backslashreplace").decode(encoding))
    return comparison


def _picture_path(given: str | Path) -> Path:
    path = user_path(given)
    if path.suffix[1:].lower() not in PICTURE_FORMATS:
        raise InputError(f"the curves are written as .png, .svg or .pdf, and {path} ends in none of these")
    check_writable(path)
    return path


def _read(sources: list[RunSource], metric: str) -> tuple[list[Record], list[str]]:
    """Returns the runs that can be read, and a note for each path that is passed over."""
    runs, without_runs = find_runs(sources)
    records = []
    failures = {}
    for name, run in runs.items():
        try:
            records.append(read_record(name, run, metric))
        except InputError as error:
            failures[name] = error  # one damaged run must not hide a whole sweep
    if not records:
        raise next(iter(failures.values()))
    known = sorted({name for record in records for name in record.metric_names})
    if known and metric != RETURN and metric not in known:
        raise InputError(f"no run has the metric {shorten(str(metric))!r}; {suggest_metric(str(metric), known)}")
    notes = [f"{name} is passed over: {error}" for name, error in failures.items()]
    return records, notes + [f"{path} is passed over, since it holds no run." for path in without_runs]


def _group(name: str, same: SameConfig, keys: list[str], implied: list[str]) -> Group:
    runs = [record.score for record in same.records]
    counted = [run for run in runs if run.left_out is None]
    bests = [(run.seed, run.best) for run in counted if run.best is not None]
    config = same.records[0].config
    return Group(
        name=name,
        folder="",
        env=config.env.id,
        algorithm=config.algorithm.name,
        differences={key: same.values[key] for key in keys if key in same.values},
        implied={key: same.values[key] for key in implied if key in same.values},
        env_steps=statistics.fmean(run.env_steps for run in counted) if counted else None,
        final=estimate((run.seed, run.final) for run in counted if run.final is not None),
        best=estimate(bests) if len(bests) == len(counted) else None,
        runs=runs,
        curve=mean_curve(counted),
    )


def _name_folders(groups: list[Group]) -> None:
    """Gives each group the folder that holds just its runs, since people know an experiment by that name."""
    for group in groups:
        folder = posixpath.commonpath([run.name for run in group.runs])
        others = (run.name for other in groups if other is not group for run in other.runs)
        if not any(name.startswith(f"{folder}/") for name in others):
            group.folder = folder


def _letters(index: int) -> str:
    """Counts A to Z, and then AA, AB and so on."""
    before, last = divmod(index, 26)
    return (_letters(before - 1) if before else "") + string.ascii_uppercase[last]
