"""Lists a study's trials, for pandas and for people."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from common.config import Config
from common.config.layers import canonical_key
from common.errors import shorten
from common.runs.summary import show_return
from covey.sweeps.space import as_text

_STATES = {TrialState.FAIL: "failed"}


def trial_row(trial: FrozenTrial, keys: Iterable[str]) -> dict[str, Any]:
    """Describes a trial. Only a complete one has a score, since an evaluation on the way does not compare with that."""
    scores = [each["score"] for each in trial.user_attrs.get("seeds", [])]
    is_complete = trial.state == TrialState.COMPLETE
    values = trial.user_attrs.get("values", {})
    return {
        "trial": trial.number,
        "state": _STATES.get(trial.state, trial.state.name.lower()),
        "score": trial.value if is_complete else None,
        "std": statistics.stdev(scores) if is_complete and len(scores) > 1 else None,
        "seeds": len(scores),
        "pruned_at": trial.last_step if trial.state == TrialState.PRUNED else None,
        **{key: values.get(key) for key in keys},
        "cause": trial.user_attrs.get("cause"),
    }


def as_frame(trials: Sequence[FrozenTrial], keys: Iterable[str]) -> pd.DataFrame:
    """Gives a row for each trial."""
    frame = pd.DataFrame([trial_row(trial, keys) for trial in trials])
    return frame.astype({"score": float, "std": float, "pruned_at": "Int64"})


def own_names(keys: Iterable[str], config: Config) -> dict[str, str]:
    """Gives the name to print for each searched key, which for an alias is that of the key that it stands for."""
    facts = {name: section.key_facts() for name, section in config.sections()}
    return {key: canonical_key(key, facts) for key in keys}


def as_table(trials: Sequence[FrozenTrial], keys: Mapping[str, str], metric: str, best: int | None) -> str:
    """Formats the trials as a table, with a star on the best, and then says why each failure failed.

    `keys` gives the heading of each searched key.
    """
    cells = [["trial", "state", metric, *keys.values()]]
    causes = []
    for trial in trials:
        row = trial_row(trial, keys)
        values = trial.user_attrs.get("values", {})
        shown = [_show(values[key]) if key in values else "" for key in keys]
        cells.append([f"{trial.number}{' *' if trial.number == best else ''}", _state(row), _score(row), *shown])
        if row["cause"]:
            causes.append(f"Trial {trial.number} failed: {_in_one_line(row['cause'])}")
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    return "\n".join([*lines, *causes])


def describe_values(values: Mapping[str, Any]) -> str:
    """Formats a trial's values on one line."""
    return ", ".join(f"{key}={_show(value)}" for key, value in values.items())


def describe_end(trial: FrozenTrial, metric: str) -> str:
    """Says in a sentence how a trial ended."""
    row = trial_row(trial, ())
    if row["cause"]:
        return f"Trial {trial.number} failed: {_in_one_line(row['cause'])}"
    if row["score"] is None:
        return f"Trial {trial.number} was {_state(row)}"
    return f"Trial {trial.number} is complete, with {metric} {_score(row)}"


def _state(row: Mapping[str, Any]) -> str:
    return f"pruned at step {row['pruned_at']:,}" if row["pruned_at"] else str(row["state"])


def _score(row: Mapping[str, Any]) -> str:
    return " ± ".join(show_return(row[name]) for name in ("score", "std") if row[name] is not None)


def _show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    is_a_word = isinstance(value, str) and value.isprintable() and value.strip()
    return shorten(value if is_a_word else as_text(value), 60)


def _in_one_line(cause: str) -> str:
    """The first line of a traceback says which process it was, and the last what went wrong."""
    lines = cause.strip().splitlines()
    return " ... ".join(lines if len(lines) < 3 else [lines[0], lines[-1]])
