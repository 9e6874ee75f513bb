"""Carries out the evolver's evaluation jobs, on copies of its own or on the environment that training uses."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from actor.environments import open_environment
from actor.environments.interface import Environment, Outcome, StoppedError
from actor.environments.recovery import ONE_INSTANCE_ADVICE, ExitedError
from actor.evaluation.episodes import Evaluation, successes
from actor.evaluation.fetching import PolicyFetch
from common.config import Config
from common.data.spec import EnvSpec
from common.errors import CoveyError, InputError
from common.policy.exported import ExportedPolicy
from common.policy.runtime import PolicyLoader
from common.policy.sessions import ONE_THREAD, Hardware
from common.process.lifecycle import Lifecycle
from common.process.user_modules import describe_error
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

if TYPE_CHECKING:
    from actor.evaluation.video import Recorder
    from actor.games.series import Series

_VIDEO_SECONDS = 60
_LONGEST_TURN_SECONDS = 0.1  # after which the actor looks at its orders and collects again


class _Finished(NamedTuple):
    result: pb.EvaluationResult
    video: Future[bytes] | None = None
    time: float = 0


def episodes_message(outcomes: list[Outcome], config: Config) -> pb.Episodes:
    """Returns the episodes' returns, lengths and successes as a protobuf message."""
    return pb.Episodes(
        returns=[outcome.total_reward for outcome in outcomes],
        lengths=[outcome.length for outcome in outcomes],
        successes=successes(outcomes, config),
    )


class Evaluator:
    """Plays one evaluation job at a time, and leaves its `result` for the heartbeat to report.

    If the environment cannot be started a second time, `borrow` takes it away from training. Training may go on once
    `holds_up_training` is false.
    """

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        config: Config,
        spec: EnvSpec,
        borrow: Callable[[], Environment] | None,
        hardware: Hardware = ONE_THREAD,
    ) -> None:
        self._loader = PolicyLoader(hardware, changes_often=False)
        self._finished: _Finished | None = None
        self._life = life
        self._evolver = evolver
        self._config = config
        self._spec = spec
        self._borrow = borrow
        self._is_exclusive = borrow is not None or config.env.abilities.real_time
        self._environment: Environment | None = None
        self._evaluation: Evaluation | Series | None = None
        self._job = 0
        self._seconds = 0.0  # that the current job has taken
        self._paused_at = 0.0
        self._fetch: PolicyFetch | None = None
        self._recorder: Recorder | None = None
        if config.evaluation.video:
            from actor.evaluation import video  # imported late, so that other actors start sooner

            self._recorder = video.Recorder(config, evolver.report)

    @property
    def result(self) -> pb.EvaluationResult | None:
        """The result of the current job, once it has been played and its video is made. Any thread may read this."""
        if (finished := self._finished) is None:
            return None
        result, video, _ = finished
        if video and video.done():
            result.video = video.result()
        elif video and self._recorder:
            if time.monotonic() < finished.time + _VIDEO_SECONDS:
                return None
            self._recorder.fail(f"it was not ready {_VIDEO_SECONDS} s after the evaluation's last episode")
        return result

    @property
    def holds_up_training(self) -> bool:
        """Says whether an evaluation is under way that uses training's environment, or must not be stalled."""
        return self._is_exclusive and self._evaluation is not None

    def progress(self) -> dict[str, float]:
        """Gives the gauges that say how far the current job is. Any thread may call this."""
        if (evaluation := self._evaluation) is None:
            return {"evaluation_bytes": fetch.received_bytes} if (fetch := self._fetch) else {}
        return {"evaluation_episodes": len(evaluation.outcomes), "evaluation_steps": evaluation.steps}

    def follow(self, job: pb.EvaluationJob, may_start: bool = True) -> bool:
        """Starts this job, unless it is the current one. An id of 0 means no job.

        Returns False if the job may not start yet, or its policy has yet to arrive, so that the caller tries again.
        """
        if job.id != self._job and self._finished:
            self._drop_job()  # even if the next may not start yet, so that heartbeats stop repeating a video
        if job.cut_short and self._finished:
            if not self.result:  # a whole score is not lost for want of its video
                self._finished = _Finished(self._finished.result)
                self._evolver.beat_now()
        elif job.cut_short:
            self._evaluation = self._evaluation if job.id == self._job else None
            self._job = job.id
            self._finish(cut_short=True)
        if job.id in (self._job, 0) or (self._fetch and self._fetch.checkpoint != job.checkpoint):
            self._stop_fetching()
        if job.id == self._job:
            return True
        self._drop_job()
        if not job.id:
            return True
        self._fetch = self._fetch or PolicyFetch(self._life, self._evolver, job.checkpoint)
        if not self._has_its_players(job) or (exported := self._fetch.policy) is None or not may_start:
            return False
        self._fetch = None
        begin = self._prepare(job, exported)
        started = time.monotonic()  # the copies are opened only once, so that is no part of what a job costs
        self._job = job.id
        self._evaluation = begin()
        self._paused_at = time.monotonic()
        self._seconds = self._paused_at - started
        return True

    def advance(self) -> bool:
        """Plays the current job for one tick or more. Returns False if there is nothing to do.

        It plays for as long as the actor has spent on other work since the last call. So a job gets at least half of
        the time, however many more copies a tick of training steps.
        """
        if self._evaluation is None:
            return False
        now = time.monotonic()
        end = now + min(now - self._paused_at, _LONGEST_TURN_SECONDS)
        self._play_tick(self._evaluation)
        while self._evaluation and time.monotonic() < end:
            self._play_tick(self._evaluation)
        self._paused_at = time.monotonic()
        return True

    def close(self) -> None:
        """Closes the evaluator's own copies of the environment. The next job opens new ones."""
        self._stop_fetching()
        if self._recorder:
            self._recorder.close()
        environment = self._environment
        self._environment = None
        if environment:
            environment.close()

    def _has_its_players(self, job: pb.EvaluationJob) -> bool:
        """Says whether all who play beside the job's policy have arrived. Only a game has any."""
        return True

    def _prepare(self, job: pb.EvaluationJob, policy: ExportedPolicy) -> Callable[[], "Evaluation | Series"]:
        """Opens or borrows the environment, and gives the call that begins the job in it."""
        environment = self._borrow() if self._borrow else self._own_copies(job.lesson)

        def begin() -> Evaluation:
            runtime = self._loader.load(policy)
            evaluation = Evaluation(environment, runtime, self._config, job.episodes, job.seed, sample, job.lesson)
            if self._recorder:
                self._recorder.begin(job, policy, environment)
            return evaluation

        sample = bool(self._config.evaluation.sample)
        return begin

    def _add_details(self, result: pb.EvaluationResult) -> None:
        """Adds to the result what only a game has."""

    def _play_tick(self, evaluation: "Evaluation | Series") -> None:
        started = time.monotonic()
        if self._recorder and isinstance(evaluation, Evaluation):
            self._recorder.before_step(evaluation)
        try:
            problems = evaluation.advance().problems
        except (InputError, StoppedError, ExitedError):
            raise
        except Exception as error:  # noqa: BLE001 (it may be this policy's doing, so the actor goes on)
            self._give_up(str(error) if isinstance(error, CoveyError) else describe_error(error))
            return
        self._seconds += time.monotonic() - started
        for problem in problems:
            self._evolver.counters["environment_failures"] += 1
            self._evolver.report(f"in evaluation, {problem}")
        if evaluation.is_hopeless:
            self._give_up("most of its episodes were lost")
        elif evaluation.done:
            self._finish()

    def _stop_fetching(self) -> None:
        if self._fetch:
            self._fetch.cancel()
        self._fetch = None

    def _drop_job(self) -> None:
        self._job = 0
        self._seconds = 0
        self._evaluation = None
        self._finished = None
        if self._recorder:
            self._recorder.abandon()

    def _own_copies(self, lesson: int) -> Environment:
        if self._environment is None:
            section = self._config.evaluation
            env = self._config.evaluation_task(lesson).env
            try:
                self._environment = open_environment(env, section.copies, section.max_steps)
            except InputError as error:
                advice = "" if ONE_INSTANCE_ADVICE in str(error) else f"; {ONE_INSTANCE_ADVICE}"
                raise InputError(f"for an evaluation, {error}{advice}") from error
            self._spec.require_same(self._environment.spec, "the environment of evaluations differs from training's")
        return self._environment

    def _give_up(self, cause: str) -> None:
        self._evolver.report(f"an evaluation was given up: {cause}")
        self.close()
        self._evaluation = None
        self._finish()

    def _finish(self, cut_short: bool = False) -> None:
        result = pb.EvaluationResult(job=self._job, cut_short=cut_short, seconds=self._seconds)
        video = self._recorder.finish() if self._recorder and self._evaluation and not cut_short else None
        if evaluation := self._evaluation:
            result.episodes.CopyFrom(episodes_message(evaluation.outcomes, self._config))
            result.statistics.extend(evaluation.statistics.take())
            result.lost = evaluation.lost
            self._add_details(result)
        self._finished = _Finished(result, video, time.monotonic())
        self._evaluation = None
        if video:
            video.add_done_callback(lambda _: self._evolver.beat_now())
        else:
            self._evolver.beat_now()
