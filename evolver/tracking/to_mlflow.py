"""Tracks a run in MLflow."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag

from common.config.layers import flatten
from common.config.tracking import MlflowConfig
from common.errors import shorten
from common.runs.summary import Summary
from evolver.tracking.ledger import Ledger, unused_name
from evolver.tracking.tracker import DEFAULT_PROJECT, Opened, Row, Subject

_STATUSES = {"solved": "FINISHED", "finished": "FINISHED", "interrupted": "KILLED", "failed": "FAILED"}
_ID_TAG = "covey.id"
_ROWS_TAG = "covey.rows"
_STATUS_TAG = "covey.status"
_ERROR_TAG = "covey.error"
_CHANGED = "resumed."
# Both are a little below MLflow's limits, which leaves room for a prefix or a suffix.
_LONGEST_NAME = 230
_LONGEST_VALUE = 4900


class MlflowTracker:
    """A run in MLflow. The tracked run's own tag says how many rows it has, so a lost answer loses nothing."""

    def __init__(self, config: MlflowConfig, subject: Subject, ledger: Ledger) -> None:
        self._config = config
        self._subject = subject
        self._ledger = ledger
        self._client = MlflowClient(config.uri)
        self._run_id = ""
        self._start_time = 0
        self._rows = 0

    def legal_name(self, name: str) -> str:
        """Gives a name that MLflow accepts: a plain relative path, of letters, digits and a few signs."""
        parts = re.sub(r"[^\w./ -]", "_", shorten(name, _LONGEST_NAME)).split("/")
        plain = "/".join(part if part.strip(".") else "_" for part in parts)
        return re.sub(r"^\.\.", "__", plain)

    def open(self) -> Opened:
        """Finds or creates the tracked run, marks it as running, and gives it the config."""
        run = self._remembered_run() or self._run_in(self._experiment_id())
        self._run_id = run.info.run_id
        self._start_time = run.info.start_time
        self._rows = int(run.data.tags.get(_ROWS_TAG, 0))
        self._ledger.note("run_id", self._run_id)
        self._client.update_run(self._run_id, status="RUNNING", name=self._config.name)
        self._describe(run)
        uri = self._client.tracking_uri
        if uri.lower().startswith("http"):
            page = f"{uri.rstrip('/')}/#/experiments/{run.info.experiment_id}/runs/{self._run_id}"
            return Opened(self._rows, f"MLflow tracks this run at {page}")
        return Opened(self._rows, f"MLflow tracks this run as {self._run_id} in {uri}")

    def log(self, rows: Sequence[Row]) -> None:
        """Sends rows, with environment steps as MLflow's steps."""
        self._log_metrics(rows)
        self._rows = rows[-1].number + 1
        self._client.set_tag(self._run_id, _ROWS_TAG, self._rows, synchronous=True)

    def upload(self, file: Path) -> None:
        """Stores a file among the tracked run's artifacts."""
        self._client.log_artifact(self._run_id, str(file))

    def conclude(self, summary: Summary) -> None:
        """Sets the run's status, and logs the summary's numbers as metrics, by which MLflow can sort runs."""
        values = summary.model_dump(exclude={"run_dir", "status", "error", "metrics"}, exclude_none=True)
        numbers = self._with_legal_names(dict(flatten(values | summary.metrics, "summary/")))
        self._log_metrics([Row(self._rows, summary.env_steps, summary.seconds, numbers)])
        self._client.set_tag(self._run_id, _STATUS_TAG, summary.status, synchronous=True)
        if summary.error:
            self._client.set_tag(self._run_id, _ERROR_TAG, shorten(summary.error, _LONGEST_VALUE), synchronous=True)
        self._client.set_terminated(self._run_id, _STATUSES[summary.status])

    def close(self) -> None:
        """Does nothing, since every other call has waited for its answer."""

    def _log_metrics(self, rows: Sequence[Row]) -> None:
        # MLflow keeps one copy of a point that comes twice, if its time is the same too. So the time follows from
        # the row alone, and the row's number keeps apart two equal points of one moment.
        metrics = [
            Metric(name, value, self._start_time + round(1000 * row.seconds) + row.number, row.env_steps)
            for row in rows
            for name, value in row.values.items()
        ]
        self._client.log_batch(self._run_id, metrics, synchronous=True)

    def _describe(self, run: Run) -> None:
        """Logs the config as params. MLflow never changes a param, so a value that a resume changed becomes a tag."""
        values = self._with_legal_names(dict(flatten(self._subject.config)))
        texts = {key: _as_text(value) for key, value in values.items()}
        known = run.data.params
        changed = {_CHANGED + key: text for key, text in texts.items() if known.get(key, text) != text}
        tags = self._with_legal_names(self._config.tags) | changed | {_STATUS_TAG: "running"}
        self._client.log_batch(
            self._run_id,
            params=[Param(key, text) for key, text in texts.items() if key not in known],
            tags=[RunTag(key, text) for key, text in tags.items()],
            synchronous=True,
        )
        for key in run.data.tags.keys() - tags.keys():
            if key == _ERROR_TAG or (key.startswith(_CHANGED) and key.removeprefix(_CHANGED) in known):
                self._client.delete_tag(self._run_id, key)

    def _remembered_run(self) -> Run | None:
        """Gives the run of an earlier start, unless it has been deleted or this is another server."""
        run_id = self._ledger.recall("run_id")
        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run and run.info.lifecycle_stage == "active" else None

    def _run_in(self, experiment_id: str) -> Run:
        """The search finds a run whose creation worked though its answer was lost."""
        subject = self._subject
        if found := self._client.search_runs([experiment_id], f"tags.`{_ID_TAG}` = '{subject.id}'", max_results=1):
            return found[0]
        return self._client.create_run(experiment_id, tags={_ID_TAG: subject.id}, run_name=subject.name)

    def _experiment_id(self) -> str:
        name = self._config.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (given_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return given_id
        name = name or DEFAULT_PROJECT
        if experiment := self._client.get_experiment_by_name(name):
            return experiment.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if experiment := self._client.get_experiment_by_name(name):  # another run of a sweep came first
                return experiment.experiment_id
            raise

    def _with_legal_names(self, values: Mapping[str, Any]) -> dict[str, Any]:
        legal = {name: value for name, value in values.items() if self.legal_name(name) == name}
        for name in sorted(values.keys() - legal.keys()):
            legal[unused_name(self.legal_name(name), set(legal))] = values[name]
        return legal


def _as_text(value: Any) -> str:
    return shorten(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), _LONGEST_VALUE)
