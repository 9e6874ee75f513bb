"""Tracks a run in Weights & Biases."""

import os
import shlex
import shutil
import ssl
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import wandb

from common.config.tracking import WandbConfig
from common.files import replacing
from common.runs.summary import Summary
from evolver.tracking.ledger import Ledger
from evolver.tracking.tracker import DEFAULT_PROJECT, Opened, Row, Subject

_AXIS = "env_steps"
_ANSWER_SECONDS = 10


class WandbTracker:
    """A run in W&B. Its step is the row's number, so a resumed run's next step says how many rows it has.

    Offline there is nobody to ask. So each start writes the whole run into a new folder, which replaces the old ones.
    """

    _run: wandb.Run

    def __init__(self, config: WandbConfig, subject: Subject, ledger: Ledger) -> None:
        self._config = config
        self._subject = subject
        self._ledger = ledger
        self._started = False
        self._exit_code: int | None = None
        # The client's own record of the machine, the code and the console would describe only this small process.
        self._settings = wandb.Settings(
            console="off",
            silent=True,
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT") or 30),
        )

    def legal_name(self, name: str) -> str:
        """Gives the name as it is, since W&B takes any."""
        return name

    def open(self) -> Opened:
        """Starts or resumes the tracked run, and gives it the config."""
        self._require_an_answer()
        if not self._started:
            self._start()
            self._started = True
        run = self._run
        if run.disabled:
            return Opened(run.step, "W&B tracks nothing, since its mode is `disabled`")
        if run.offline:
            folder = shlex.quote(str(self._folder))
            return Opened(run.step, f"W&B tracks this run offline; to upload it afterwards, run: wandb sync {folder}")
        return Opened(run.step, f"W&B tracks this run at {run.url}")

    def log(self, rows: Sequence[Row]) -> None:
        """Sends rows. W&B's own step may only rise, and evaluations come late, so curves get an axis of their own."""
        self._require_an_answer()
        for row in rows:
            self._run.log(row.values | {_AXIS: row.env_steps, "seconds": row.seconds}, step=row.number, commit=True)

    def upload(self, file: Path) -> None:
        """Stores a file among the tracked run's files."""
        if not self._run.disabled:
            kept = Path(self._run.dir, file.name)
            with replacing(kept) as scratch:
                shutil.copyfile(file, scratch)
            self._run.save(kept, base_path=kept.parent, policy="now")

    def conclude(self, summary: Summary) -> None:
        """Adds the run's summary to W&B's."""
        values = summary.model_dump(exclude={"run_dir", "metrics"})
        self._run.summary.update(values | {f"summary/{name}": value for name, value in summary.metrics.items()})
        self._exit_code = {"failed": 1, "interrupted": 255}.get(summary.status, 0)  # W&B shows 255 as killed

    def close(self) -> None:
        """Waits until the client has sent all, and then removes the offline folders that the new one replaces."""
        run = self._run
        folder = self._folder if run.offline else None
        run.finish(self._exit_code)
        wandb.teardown()  # only now is the client's file known to be whole
        if folder:
            for older in folder.parent.glob(f"offline-run-*-{self._subject.id}*"):
                if older != folder:
                    shutil.rmtree(older)

    @property
    def _folder(self) -> Path:
        return Path(self._run.dir).absolute().parent

    def _start(self) -> None:
        config = self._config
        subject = self._subject
        recall = self._ledger.recall
        default = wandb.setup().settings  # from the environment, and from W&B's own settings files
        run = wandb.init(
            id=subject.id,
            resume="allow" if self._is_online() else None,
            project=config.project or default.project or recall("project") or DEFAULT_PROJECT,
            entity=config.entity or default.entity or recall("entity"),
            name=config.name or default.run_name or subject.name,
            group=config.group,
            tags=config.tags or None,
            mode=config.mode,
            dir=os.environ.get("WANDB_DIR") or subject.directory.path.absolute(),
            settings=self._settings,
        )
        self._run = run
        run.config.update(subject.config, allow_val_change=True)  # type: ignore[no-untyped-call]
        run.define_metric(_AXIS, hidden=True)
        run.define_metric("*", step_metric=_AXIS)
        run.summary.update({"status": "running"})
        for name, value in (("project", run.project), ("entity", run.entity)):
            if value and not run.disabled:
                self._ledger.note(name, value)

    def _is_online(self) -> bool:
        return (self._config.mode or wandb.setup().settings.mode) not in ("offline", "dryrun", "disabled")

    def _require_an_answer(self) -> None:
        """The client retries in silence and for hours, so the only way to warn of an outage is to ask the server."""
        if not self._is_online():
            return
        address = wandb.setup().settings.base_url
        try:
            urllib.request.urlopen(f"{address}/healthz", timeout=_ANSWER_SECONDS).close()
        except OSError as error:
            reason = getattr(error, "reason", error)
            is_http = isinstance(error, urllib.error.HTTPError)
            # Any answer but a gateway's error will do. Whether to trust the certificate is for the client to say.
            if not (isinstance(reason, ssl.SSLCertVerificationError) or (is_http and getattr(error, "code", 0) < 500)):
                raise ConnectionError(f"{address} does not answer: {reason}") from None
