"""Starts a run's processes, shows their progress, restarts those that die, and stops them in order."""

import json
import time
from contextlib import closing, suppress
from pathlib import Path

from common.config.environments import NO_ENVIRONMENT
from common.data.game import GameSpec
from common.errors import CoveyError, InputError, RunError
from common.runs.directory import RunDirectory
from common.runs.summary import Summary
from common.runs.user_files import named_files
from covey.client import Client, UnreachableError
from covey.local.child import Child
from covey.local.launcher import Launcher
from covey.local.restarts import MOST_RESTARTS, RestartBudget, is_final
from covey.local.stopping import Stop
from covey.output.display import Progress, Status
from evolver.reporting.summaries import summarise
from evolver.storage.database import Database, read_once
from evolver.storage.planning import Plan
from evolver.storage.state import RunState
from evolver.storage.state_copies import StateCopies, age_of

_POLL_SECONDS = 0.5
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
        game: GameSpec | None = None,
    ) -> None:
        """`handed` holds what the actors could not import. A `game` gives the number of members."""
        self._game = game
        self._learners = 0
        self._handed = handed
        self._dump = ("--dump", dump) if dump else ()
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
        self._client = self.connect()
        self._steps_and_updates_before = _steps_and_updates(plan.directory)
        self._stop_request: str | None = None  # the cause of a failure, or else empty
        self._is_interrupted = False
        self._is_ending = False  # the evolver has said so
        self._budget = RestartBudget()

    def connect(self) -> Client:
        """Gives a new client of the run's evolver."""
        return Client(self.address, self._launcher.security)

    def run(self) -> None:
        """Runs to the end. If a process fails for good, or a last save does, it raises that error."""
        with closing(self._launcher), closing(self._progress):
            self.directory.summary.unlink(missing_ok=True)
            failure = self._run_processes()
            self.summary = self._final_summary(failure)
            with suppress(OSError):  # the output may be a file on a full disk
                if failure:
                    self._progress.fail(str(failure))
                else:
                    self._show_last_events()
                    self._progress.finish(self.summary)
                    self._remark_on_an_idle_resume(self.summary)
            if failure:
                raise failure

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
            self._start_all()
            failure = self._watch()
            if failure and self._evolver().status is None:
                with suppress(UnreachableError):
                    self._client.stop(str(failure))
            elif self._is_interrupted:
                self._say("Stopping, after a checkpoint. Ctrl-C again does not wait for it.")
        finally:
            self._client.close()
            # At a normal end, what is left is replay writing its dump, and those that never got as far as joining.
            lost_saves = Stop(self._launcher, self._warn).carry_out()
            self._launcher.close()
        if failure or len(lost_saves) < 2:
            return failure or next(iter(lost_saves), None)
        return RunError("\n".join(map(str, lost_saves)))

    def _start_all(self) -> None:
        directory = self._plan.directory
        config = self._plan.config
        launcher = self._launcher
        joining = self._joining()
        dashboard = ("--dashboard-port", self._dashboard_port) if self._dashboard_port else ("--no-dashboard",)
        game = self._game
        self._start_learners(game.members(config) if game else config.evolution.population)  # they are the slowest
        launcher.start("evolver", "evolver", "--run-dir", directory.path, "--resume", "--port", self._port, *dashboard)
        launcher.start("replay-0", "replay", *joining, "--state-dir", directory.path / "state", *self._dump)
        for number in range(max(config.actor.count, game.tables(config)) if game else config.local_actors):
            launcher.start(f"actor-{number}", "actor", *joining, "--player-logs", directory.logs, handed=self._handed)
        for note in self._plan.resolved.notes:
            self._say(note)
        task = config.env.id
        if config.is_offline:
            task = "demonstrations" if task == NO_ENVIRONMENT else f"demonstrations of {task}"
        self._say(f"Training {config.algorithm.name} on {task} in {directory.path} (evolver port {self._port})")
        if self._dashboard_port:
            self._say(f"The dashboard is at http://127.0.0.1:{self._dashboard_port}")

    def _joining(self) -> tuple[object, ...]:
        return "--evolver-host", "127.0.0.1", "--evolver-port", self._port

    def _start_learners(self, wanted: int) -> None:
        directory = self._plan.directory
        files = [
            word for part in named_files(self._plan.config) for word in (f"--{part}-file", directory.user_file(part))
        ]
        for number in range(self._learners, wanted):
            self._launcher.start(f"learner-{number}", "learner", *self._joining(), "--device", self._device, *files)
        self._learners = max(self._learners, wanted)

    def _evolver(self) -> Child:
        return next(child for child in self._launcher.children if child.role == "evolver")

    def _watch(self) -> CoveyError | None:
        """Shows progress and restarts dead children until the run ends. Returns the error that ends it, if one does."""
        while True:
            self._launcher.wait(_POLL_SECONDS)
            if self._is_interrupted:
                return None
            ended = [child for child in self._launcher.children if child.status is not None]
            for child in ended:
                if is_final(child):
                    return child.error()
            evolver = self._evolver()
            if evolver in ended and evolver.status in (0, 130):
                return None
            is_going = evolver not in ended and self._poll()
            gone = [child for child in ended if child.status == 0]
            if gone and is_going:
                cause = ", as when the environment exits" if gone[0].role == "actor" else ""
                return RunError(f"{gone[0].name} exited before the run's end{cause}; its log is {gone[0].log.path}")
            is_ending = self._is_ending or bool(gone) or self.directory.summary.exists()
            if is_ending and evolver in ended:
                return evolver.error()
            for child in () if is_ending or self._is_interrupted else ended:
                if failure := self._restart(child):
                    return failure

    def _poll(self) -> bool:
        """Shows the evolver's status and passes on a request to stop. Says whether the run is known to go on."""
        try:
            status = self._client.status(timeout=1)
            self._is_ending = status["run"]["state"] not in _GOING
            if not self._is_ending:  # a game in the Unity editor is known only now
                self._start_learners(status["run"]["members"])
            with suppress(OSError):  # the output may be a file on a full disk
                self._progress.show(status)
            if self._stop_request is not None and not self._is_ending:
                self._client.stop(self._stop_request)
        except UnreachableError:  # it is starting or ending
            return False
        return not self._is_ending

    def _restart(self, child: Child) -> CoveyError | None:
        """Starts a dead child again with a warning, or else returns the run's error."""
        if failure := self._budget.spend(child, time.monotonic()):
            return failure
        count = f"restart {self._budget.spent(child)} of at most {MOST_RESTARTS} an hour"
        text = f"{child.name} {child.ending()}, so it is started again ({count})"
        self._warn(f"warning: {text}; its log is {child.log.path}")
        child.log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} WARNING {text}\n")
        self._launcher.restart(child)
        return None

    def _say(self, text: str, style: str = "") -> None:
        with suppress(OSError):  # the output may be a file on a full disk
            self._progress.say(text, style)

    def _warn(self, text: str) -> None:
        self._say(text, "yellow")

    def _show_last_events(self) -> None:
        """Shows what happened after the last poll, such as the last evaluation."""
        if self.directory.summary.exists() and (status := read_once(self.directory.database, _last_status)):
            self._progress.conclude(status)

    def _final_summary(self, failure: CoveyError | None) -> Summary:
        """Gives the evolver's summary. It is written here if the evolver left none, or did not know of the failure."""
        try:
            summary = Summary.read(self.directory)
            if summary.status == "failed" or not failure:
                return summary
        except (OSError, ValueError):
            summary = summarise(_stored_state(self.directory), self.directory, "interrupted")
            if not failure and summary.updates:
                self._warn("The run did not get to save, so a resume goes on from its last checkpoint.")
        if failure:
            summary = summary.model_copy(update={"status": "failed", "error": str(failure)})
        try:
            summary.write()
        except OSError as error:
            self._warn(f"warning: cannot write {self.directory.summary}: {error.strerror}")
            with suppress(OSError):  # one that tells of success must not stay
                self.directory.summary.unlink(missing_ok=True)
        return summary

    def _remark_on_an_idle_resume(self, summary: Summary) -> None:
        did_nothing = (summary.env_steps, summary.updates) == self._steps_and_updates_before
        if summary.status in ("solved", "finished") and did_nothing:
            change = "--set stop.return=null" if summary.status == "solved" else "a higher limit under stop"
            self._say(f"The run had already met its stop condition. To train further, resume with {change}.", "yellow")


def _last_status(database: Database) -> Status | None:
    """Its events are read apart, since a tracker may add some after the last status is stored."""
    events = [event.model_dump() for event in database.recent_events(_LAST_EVENTS)]
    return json.loads(status) | {"events": events} if (status := database.document("status")) else None


def _stored_state(directory: RunDirectory) -> RunState:
    """Gives the newest state that an evolver which was killed has left."""
    states = [RunState()]
    with suppress(InputError):  # a resume repairs it, and says so
        states.append(read_once(directory.database, Database.load) or RunState())
    with suppress(OSError):
        states.append(StateCopies(directory).read().state or RunState())
    return max(states, key=age_of)


def _steps_and_updates(directory: RunDirectory) -> tuple[int, int] | None:
    """Gives the steps and updates with which a run last ended, or None if it has no readable summary."""
    try:
        summary = Summary.read(directory)
    except (OSError, ValueError):
        return None  # a new run has none, and a resumed one writes it anew
    return summary.env_steps, summary.updates
