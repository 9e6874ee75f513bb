"""Writes a run's metrics as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import io
from collections.abc import Iterator

import pandas as pd

_ROWS_AT_ONCE = 20_000
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(metrics: pd.DataFrame, for_file: bool = False) -> Iterator[bytes]:
    """Yields the table of `SavedRun.metrics` as UTF-8, in pieces. Names are quoted, and numbers are not.

    `for_file` adds a byte order mark if a name is not ASCII, since Excel would otherwise guess another encoding.
    """
    names = {name: _as_text(name) for name in metrics["name"].unique()}
    if for_file and not all(name.isascii() for name in names):
        yield codecs.BOM_UTF8
    yield (",".join(metrics.columns) + "\n").encode()
    for start in range(0, len(metrics), _ROWS_AT_ONCE):
        labels, *numbers = (column.tolist() for _, column in metrics.iloc[start : start + _ROWS_AT_ONCE].items())
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(zip(map(names.get, labels), *numbers, strict=True))
        yield text.getvalue().encode()


def _as_text(name: str) -> str:
    """Quotes do not stop a spreadsheet from running a cell as a formula, but an apostrophe before it does."""
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name
