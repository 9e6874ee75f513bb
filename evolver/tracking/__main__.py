"""A tracker's process: `python -m evolver.tracking TRACKER RUN_DIR`. The evolver starts one for each tracker."""

import os
import signal
import sys
import threading
from contextlib import closing
from pathlib import Path

from common.process.signals import ignore_console_signals
from common.process.streams import take_input
from evolver.tracking.reports import Report

_NICENESS = 5  # it yields to training, but still gets to finish on a busy machine
# The clients read these as they load.
_FORCED = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the sender tries again, and meanwhile the user has been warned
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
}


def main(name: str, folder: Path) -> None:
    """Follows the run in `folder` until the evolver says that it has ended, or is gone."""
    ignore_console_signals()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals everyone, but the end must be sent
    ended = threading.Event()
    threading.Thread(target=_follow_evolver, args=(take_input(), ended), daemon=True).start()
    os.environ.update(_DEFAULTS | dict(os.environ) | _FORCED)
    os.environ.pop("WANDB_SERVICE", None)  # it belongs to a script that uses W&B itself

    # These come late so that the process obeys the evolver while it loads.
    from common.process.logs import log_to_stderr
    from common.process.resources import lower_priority
    from common.runs.directory import RunDirectory
    from common.runs.stored_config import read_config
    from evolver.storage.database import Database
    from evolver.tracking.ledger import Ledger
    from evolver.tracking.secrets import public_config
    from evolver.tracking.sender import Sender
    from evolver.tracking.tracker import Subject, Tracker

    log_to_stderr()
    directory = RunDirectory(folder)
    config = read_config(directory)
    names_members = config.evolution.population > 1 or config.is_game
    with (
        closing(Database(directory.database, read_only=True)) as database,
        closing(Ledger(folder / "tracking" / f"{name}.sqlite", database, names_members)) as ledger,
    ):
        subject = Subject(database.load().id, directory, public_config(config.as_written()))

        def connect() -> Tracker:
            tracker: Tracker
            if name == "mlflow":
                assert config.tracking.mlflow
                _spare_mlflow_pandas(config.tracking.mlflow.uri)
                from evolver.tracking.to_mlflow import MlflowTracker

                tracker = MlflowTracker(config.tracking.mlflow, subject, ledger)
            else:
                from evolver.tracking.to_wandb import WandbTracker

                assert config.tracking.wandb
                tracker = WandbTracker(config.tracking.wandb, subject, ledger)
            # Only now, so that the loading mostly falls within the learner's own, and not within training.
            lower_priority(_NICENESS)
            return tracker

        Sender(connect, subject, ledger, _report).run(ended)


def _spare_mlflow_pandas(uri: str | None) -> None:
    """MLflow spends a third of its loading time on pandas if it finds it, though a server's client never needs it."""
    if (uri or os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        sys.modules.setdefault("pandas", None)  # type: ignore[arg-type]


def _report(report: Report) -> None:
    os.write(sys.stdout.fileno(), report.to_line().encode())


def _follow_evolver(from_evolver: int, ended: threading.Event) -> None:
    while os.read(from_evolver, 64):
        ended.set()
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
    os._exit(0)  # if the tracker is down, its client's exit handlers would wait for it
