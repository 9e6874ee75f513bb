"""Looks after the checkpoints of a run that is going: the best's copy, and what to do about a damaged one."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial

from common.checksums import DamagedError
from common.config import Config
from common.errors import InputError
from common.files import stamp_of
from evolver.reporting.metrics import Metrics
from evolver.storage.best import keep_copy, publish_best, settle_best
from evolver.storage.checkpoints import CheckpointStore, problem_with
from evolver.storage.database import Database
from evolver.storage.state import RunState, Score

_CHECK_SECONDS = 600  # a disk can change a file's bytes without changing its time
_RETRY_SECONDS = 5
_BRIEF_SECONDS = 0.25  # most checkpoints are copied in less, and the others hold nothing up
_COPY = "the best checkpoint's copy"


class Safekeeping:
    """Keeps `best`, its copy and `latest` whole and up to date. Checking and copying the best happen in a thread."""

    def __init__(
        self, state: RunState, config: Config, database: Database, checkpoints: CheckpointStore, metrics: Metrics
    ) -> None:
        self._state = state
        self._config = config
        self._database = database
        self._checkpoints = checkpoints
        self._directory = checkpoints.directory
        self._metrics = metrics
        self._copying: tuple[Score, Future[InputError | None]] | None = None
        self._copy_failure: OSError | None = None
        self._checked: object = None
        self._loss: str | None = None
        self._now = 0.0
        self._check_at = 0.0

    def make_best(self, score: Score) -> None:
        """Makes a score the best. While the disk is full, the state alone keeps its checkpoint from being pruned."""
        self._state.best = score
        self._database.save(self._state)
        self._publish_best()
        self._look_after_best()

    def make_latest(self, checkpoint: int, policy: str = "") -> None:
        """Points `latest` at a checkpoint or, with one of several policies, that policy's `latest`."""
        link = partial(self._checkpoints.name, checkpoint, "latest", policy)
        self._metrics.writes.attempt(f"the link `latest{f'@{policy}' if policy else ''}`", link)

    def discard(self, checkpoint: int, problem: InputError) -> None:
        """Sets a damaged checkpoint aside with a warning, and finds `best` and `latest` whole files again."""
        state, store = self._state, self._checkpoints
        if checkpoint not in store.saved:
            return
        member = state.members[store.saved[checkpoint].member]
        was_best = checkpoint in state.best_checkpoints().values()
        self._warn(store.discard(checkpoint, problem))
        for warning in settle_best(state, self._config, store):
            self._warn(warning)
        if was_best:
            self._publish_best()
        if store.saved and not self._directory.named_checkpoint("latest").exists():
            self.make_latest((store.latest(member.number) or store.saved[max(store.saved)]).id)
        member.request += 1  # its learner may still have what was lost
        self._database.save(state)

    def maintain(self, now: float) -> None:
        """Checks the best if its files have changed or it is due, and mends it. Call it once a second."""
        self._now = now
        self._look_after_best()
        self.wait(0)

    def finish(self) -> str | None:
        """Brings the best's copy up to date, and returns a sentence if a member's newest checkpoint is lost."""
        for member in self._state.current_members():
            latest = self._checkpoints.latest(member.number)
            if latest and self._checkpoints.has_changed(latest) and (problem := problem_with(latest.path)):
                self.discard(latest.id, problem)
                if latest.id not in self._checkpoints.saved:
                    self._loss = str(problem)
        for _ in range(2):  # the first round may have restored the best from its copy
            self.wait()
            self._look_after_best()
        self.wait()
        self._copy_failure = None  # the best itself is on disk, so the want of a spare does not fail the run
        self._show_copy_failure()
        return self._loss

    def wait(self, seconds: float | None = None) -> None:
        """Waits for any copying, and acts on how it ended."""
        if not self._copying or not wait([self._copying[1]], seconds).done:
            return
        (score, future), self._copying = self._copying, None
        self._copy_failure = None
        if score is not self._state.best:  # it may have been pruned meanwhile
            return
        try:
            if damage := future.result():
                self._warn(f"{damage}; it has been written again")
        except OSError as error:
            self._copy_failure = error
            self._check_at = self._now + _RETRY_SECONDS
        except InputError as problem:
            if isinstance(problem, DamagedError) or not isinstance(problem.__cause__, OSError):
                self.discard(score.checkpoint, problem)
                return
            self._copy_failure = problem.__cause__
            self._check_at = self._now + _RETRY_SECONDS
        self._show_copy_failure()
        self._mend_link(score)
        self._checked = self._stamps()

    def _look_after_best(self) -> None:
        self.wait(0)
        best = self._state.best
        saved = self._checkpoints.saved.get(best.checkpoint) if best else None
        if not (best and saved) or self._copying or (self._stamps() == self._checked and self._now < self._check_at):
            return
        self._check_at = self._now + _CHECK_SECONDS
        pool = ThreadPoolExecutor(1, "best-copy")
        self._copying = best, pool.submit(keep_copy, self._directory, best, saved.path)
        pool.shutdown(wait=False)
        wait([self._copying[1]], _BRIEF_SECONDS)

    def _mend_link(self, best: Score) -> None:
        saved = self._checkpoints.saved.get(best.checkpoint)
        if saved and not self._checkpoints.is_named(saved, "best"):
            if problem := problem_with(self._directory.named_checkpoint("best")):
                self._warn(f"{problem}; it is restored from {saved.path.name}")
            self._publish_best()

    def _publish_best(self) -> None:
        publish = partial(publish_best, self._state, self._config, self._checkpoints)
        try:
            self._metrics.writes.attempt("the best checkpoint's link or best.yaml", publish)
        except InputError as error:  # config.yaml has been damaged; a resume restores it
            self._warn(f"best.yaml is not up to date, since {error}")

    def _show_copy_failure(self) -> None:
        def raise_it() -> None:
            if self._copy_failure:
                raise self._copy_failure.with_traceback(None)

        self._metrics.writes.attempt(_COPY, raise_it)

    def _stamps(self) -> object:
        best = self._state.best
        original = self._checkpoints.path(best.checkpoint) if best else None
        paths = (original, self._directory.named_checkpoint("best"), self._directory.best_copy)
        return best, [path and stamp_of(path) for path in paths]

    def _warn(self, text: str) -> None:
        self._metrics.event(text, level="warning")
