"""Starts a run's processes, shows their progress, and stops them in order."""

import json
import signal
from contextlib import closing, suppress
from pathlib import Path

from common.errors import CoveyError, RunError
from common.runs.directory import RunDirectory
from common.runs.summary import Outcome, Summary
from common.runs.user_files import named_files
from covey.client import Client, UnreachableError
from covey.local.launcher import Child, Launcher
from covey.output.display import Progress, Status
from evolver.storage.database import Database, read_once
from evolver.storage.planning import Plan

_POLL_SECONDS = 0.5
_STOP_SECONDS = 8
_DUMP_SECONDS = 600
_LAST_EVENTS = 40
_GOING = ("waiting", "running", "paused", "finishing")


class Supervisor:
    """Sees one local run through, from starting its processes to reading its summary.

    One thread calls `run`. Any other may call `stop`, `interrupt` and `kill`.
    """

    def __init__(
        self,
        plan: Plan,
        launcher: Launcher,
        progress: Progress,
        device: str,
        dashboard_port: int | None,
        dump: Path | None,
        handed: bytes | None = None,
    ) -> None:
        """`handed` is for the actors, and holds what they could not import."""
        self._handed = handed
        self._dump = ("--dump", dump) if dump else ()
        self._patience = _DUMP_SECONDS if dump else _STOP_SECONDS
        self._plan = plan
        self._launcher = launcher
        self._progress = progress
        self._device = device
        self._port = launcher.reserve_port()
        self._dashboard_port = launcher.reserve_port() if dashboard_port == 0 else dashboard_port
        self.address = f"127.0.0.1:{self._port}"
        """Where the evolver listens."""
        self.directory = plan.directory
        self.summary: Summary | None = None
        """How the run ended, once it has, even if it failed."""
        self._client = Client(self.address)
        self._steps_and_updates_before = _steps_and_updates(plan.directory)
        self._stop_request: str | None = None  # the cause of a failure, or else empty
        self._is_interrupted = False

    def run(self) -> None:
        """Runs to the end. If a process fails, it stops the rest and raises that error."""
        with closing(self._launcher), closing(self._progress):
            self.directory.summary.unlink(missing_ok=True)
            failure = self._run_processes()
            self._show_last_events(failure)
            self.summary = self._read_summary("failed" if failure else "interrupted", failure)
            if failure:
                self._progress.fail(str(failure))
                raise failure
            self._progress.finish(self.summary)
            self._remark_on_an_idle_resume(self.summary)

    def stop(self, failure: str = "") -> None:
        """Has the evolver stop the run as soon as it answers, as failed if there is a `failure`. It does not wait."""
        self._stop_request = self._stop_request or failure
        self._launcher.wake()

    def interrupt(self) -> None:
        """Has every process save what it holds and exit, as after Ctrl-C. It does not wait."""
        self._is_interrupted = True
        self._launcher.wake()

    def kill(self) -> None:
        """Ends every process now."""
        self.interrupt()
        self._launcher.kill()

    def _run_processes(self) -> CoveyError | None:
        try:
            evolver = self._start_all()
            failure = self._watch(evolver)
            if self._is_interrupted:
                self._signal_all()
                self._progress.say("Stopping, after a checkpoint. Ctrl-C again does not wait for it.")
                return None
            if failure and evolver.process.poll() is None:
                with suppress(UnreachableError):
                    self._client.stop(str(failure))
            return failure
        finally:
            self._client.close()
            self._signal_all()  # at a normal end, only those that never got as far as joining are left
            self._launcher.close(self._patience)

    def _start_all(self) -> Child:
        directory = self._plan.directory
        config = self._plan.config
        launcher = self._launcher
        joining = ("--evolver-host", "127.0.0.1", "--evolver-port", self._port)
        files = [word for part in named_files(config) for word in (f"--{part}-file", directory.user_file(part))]
        dashboard = ("--dashboard-port", self._dashboard_port) if self._dashboard_port else ("--no-dashboard",)
        for number in range(config.evolution.population):  # first, since they are the slowest to start
            launcher.start(f"learner-{number}", "learner", *joining, "--device", self._device, *files)
        evolver = launcher.start(
            "evolver", "evolver", "--run-dir", directory.path, "--resume", "--port", self._port, *dashboard
        )
        launcher.start("replay-0", "replay", *joining, "--state-dir", directory.path / "state", *self._dump)
        for number in range(max(config.actor.count, config.evolution.tables)):
            launcher.start(f"actor-{number}", "actor", *joining, "--player-logs", directory.logs, handed=self._handed)
        for note in self._plan.resolved.notes:
            self._progress.say(note)
        self._progress.say(
            f"Training {config.algorithm.name} on {config.env.id} in {directory.path} (evolver port {self._port})"
        )
        if self._dashboard_port:
            self._progress.say(f"The dashboard is at http://127.0.0.1:{self._dashboard_port}")
        return evolver

    def _watch(self, evolver: Child) -> CoveyError | None:
        """Shows progress until the run ends or a child fails. Returns the child's error, if there is one."""
        while True:
            self._launcher.wait(_POLL_SECONDS)
            if self._is_interrupted:
                return None
            for child in self._launcher.children:
                exit_status = child.process.poll()
                was_interrupted = child is evolver and exit_status == 130
                if exit_status not in (None, 0) and not was_interrupted:
                    return child.error()
            if evolver.process.poll() is not None:
                return None
            gone = [child for child in self._launcher.children if child.process.returncode == 0]
            with suppress(UnreachableError):  # it is starting or ending
                status = self._client.status(timeout=1)
                self._progress.show(status)
                if self._stop_request is not None and status["run"]["state"] in _GOING:
                    self._client.stop(self._stop_request)
                if gone and status["run"]["state"] in _GOING:
                    cause = ", as when the environment exits" if gone[0].name.startswith("actor") else ""
                    return RunError(f"{gone[0].name} exited before the run's end{cause}; its log is {gone[0].log}")

    def _signal_all(self) -> None:
        for child in self._launcher.children:
            child.process.send_signal(signal.SIGTERM)

    def _show_last_events(self, failure: CoveyError | None) -> None:
        """Shows what happened after the last poll, such as the last evaluation. A failure speaks for itself."""
        if failure or not self.directory.summary.exists():
            return
        if status := read_once(self.directory.database, _last_status):
            self._progress.conclude(status)

    def _read_summary(self, fallback: Outcome, error: CoveyError | None) -> Summary:
        """Reads the evolver's summary. If the evolver ended before writing one, it writes one with `fallback`."""
        if not self.directory.summary.exists():
            Summary(run_dir=self.directory.path, status=fallback, error=str(error) if error else None).write()
        return Summary.read(self.directory)

    def _remark_on_an_idle_resume(self, summary: Summary) -> None:
        did_nothing = (summary.env_steps, summary.updates) == self._steps_and_updates_before
        if summary.status in ("solved", "finished") and did_nothing:
            change = "--set stop.return=null" if summary.status == "solved" else "a higher limit under stop"
            self._progress.say(
                f"The run had already met its stop condition. To train further, resume with {change}.", "yellow"
            )


def _last_status(database: Database) -> Status | None:
    """Its events are read apart, since a tracker may add some after the last status is stored."""
    events = [event.model_dump() for event in database.recent_events(_LAST_EVENTS)]
    return json.loads(status) | {"events": events} if (status := database.document("status")) else None


def _steps_and_updates(directory: RunDirectory) -> tuple[int, int] | None:
    """Gives the steps and updates with which a run last ended, or None if it has no readable summary."""
    try:
        summary = Summary.read(directory)
    except (OSError, ValueError):
        return None  # a new run has none, and a resumed one writes it anew
    return summary.env_steps, summary.updates
