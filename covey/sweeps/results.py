"""What a sweep gives back and prints."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import optuna
    import pandas as pd


@dataclass(frozen=True)
class SweepResult:
    """The outcome of `covey.sweep`: the best trial, and all the others."""

    folder: Path
    """The sweep's folder, which holds a run directory for each trial and seed."""
    best_trial: int
    """The number of the complete trial with the best score."""
    best_values: dict[str, Any]
    """Its value for each searched key. They can be given to `covey.train` as overrides."""
    best_score: float
    """Its score, which is the mean over its seeds."""
    best_config: Path
    """The file `best.yaml`, which holds its whole config."""
    best_run: Path
    """The run directory of its best seed. If another machine ran that trial, it is in that machine's folder."""
    trials: "pd.DataFrame" = field(repr=False)
    """A row for each trial: `trial`, `state`, `score`, `std`, `seeds`, `pruned_at`, each searched key, and `cause`."""
    study: "optuna.Study" = field(repr=False)
    """Optuna's study, for its plots and importances."""
