"""Starts a run's processes, shows their progress, and stops them in order."""

import signal
from contextlib import suppress
from pathlib import Path

from common.errors import CoveyError, RunError
from common.runs.summary import Outcome, Summary
from common.runs.user_files import named_files
from covey.client import Client, UnreachableError
from covey.local.launcher import Child, Launcher
from covey.output.display import Progress
from evolver.storage.planning import Plan

_POLL_SECONDS = 0.5
_STOP_SECONDS = 8
_DUMP_SECONDS = 600


class Supervisor:
    """Sees one local run through, from starting its processes to reading its summary."""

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
        self._client = Client(f"127.0.0.1:{self._port}")

    def run(self) -> Summary:
        """Runs to the end and returns the summary. If a process fails, it stops the rest and raises that error."""
        try:
            evolver = self._start_all()
            failure = self._watch(evolver)
            if failure and evolver.process.poll() is None:
                with suppress(UnreachableError):
                    self._client.stop(str(failure))
        except KeyboardInterrupt:
            self._signal_all()
            self._progress.say("Stopping, after a checkpoint. Ctrl-C again does not wait for it.")
            self._launcher.close(self._patience)
            self._progress.finish(self._summary("interrupted"))
            raise
        finally:
            self._client.close()
            self._signal_all()  # at a normal end, only those that never got as far as joining are left
            self._launcher.close(self._patience)
        summary = self._summary("failed", str(failure))
        if failure:
            raise failure
        self._progress.finish(summary)
        return summary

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
                if gone and status["run"]["state"] in ("waiting", "running", "paused", "finishing"):
                    cause = ", as when the environment exits" if gone[0].name.startswith("actor") else ""
                    return RunError(f"{gone[0].name} exited before the run's end{cause}; its log is {gone[0].log}")

    def _signal_all(self) -> None:
        for child in self._launcher.children:
            child.process.send_signal(signal.SIGTERM)

    def _summary(self, fallback: Outcome, error: str | None = None) -> Summary:
        """Reads the evolver's summary. If the evolver ended before writing one, it writes one with `fallback`."""
        directory = self._plan.directory
        if not directory.summary.exists():
            Summary(run_dir=directory.path, status=fallback, error=error).write()
        return Summary.read(directory)
