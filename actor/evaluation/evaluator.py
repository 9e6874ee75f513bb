"""Carries out the evolver's evaluation jobs, on copies of its own or on the environment that training uses."""

import logging
import time
from collections.abc import Callable

import grpc

from actor.environments import open_environment
from actor.environments.interface import Environment, Outcome, StoppedError
from actor.evaluation.episodes import Evaluation, successes
from common.config import Config
from common.errors import InputError
from common.policy.exported import ExportedPolicy
from common.policy.runtime import OnnxRuntime
from common.process.user_modules import describe_error
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb

log = logging.getLogger(__name__)


def episodes_message(outcomes: list[Outcome], config: Config) -> pb.Episodes:
    """Returns the episodes' returns, lengths and successes as a protobuf message."""
    return pb.Episodes(
        returns=[outcome.total_reward for outcome in outcomes],
        lengths=[outcome.length for outcome in outcomes],
        successes=successes(outcomes, config),
    )


class Evaluator:
    """Plays one evaluation job at a time, and leaves its `result` for the heartbeat to report.

    If the environment cannot be started a second time, `borrow` takes it away from training. Training may use it again
    once `has_borrowed` is false.
    """

    def __init__(self, evolver: EvolverClient, config: Config, borrow: Callable[[], Environment] | None) -> None:
        self.result: pb.EvaluationResult | None = None
        self._evolver = evolver
        self._config = config
        self._borrow = borrow
        self._environment: Environment | None = None
        self._evaluation: Evaluation | None = None
        self._job = 0
        self._retry_at = 0.0

    @property
    def has_borrowed(self) -> bool:
        """Says whether an evaluation is using training's environment now."""
        return self._borrow is not None and self._evaluation is not None

    def follow(self, job: pb.EvaluationJob) -> bool:
        """Starts this job, unless it is the current one. An id of 0 means no job.

        Returns False if the job's policy could not be fetched yet, so that the caller tries again.
        """
        if job.id == self._job:
            return True
        if job.id and time.monotonic() < self._retry_at:
            return False
        self._job = 0
        self._evaluation = None
        self.result = None
        if not job.id:
            return True
        try:
            policy = self._evolver.stub.GetCheckpointPolicy(pb.CheckpointRequest(checkpoint=job.checkpoint), timeout=60)
        except grpc.RpcError as error:
            log.info("could not fetch the policy to evaluate: %s", error.details())
            self._retry_at = time.monotonic() + 1
            return False
        runtime = OnnxRuntime(ExportedPolicy.of(policy))
        environment = self._borrow() if self._borrow else self._own_copies()
        self._job = job.id
        self._evaluation = Evaluation(environment, runtime, self._config, job.episodes, job.seed)
        return True

    def advance(self) -> bool:
        """Plays one tick of the current job. Returns False if there is nothing to do."""
        if self._evaluation is None:
            return False
        try:
            problems = self._evaluation.advance().problems
        except (InputError, StoppedError):
            raise
        except Exception as error:  # noqa: BLE001 (it may be this policy's doing, so the actor goes on)
            self._give_up(describe_error(error))
            return True
        for problem in problems:
            self._evolver.counters["environment_failures"] += 1
            self._evolver.report(f"in evaluation, {problem}")
        if self._evaluation.is_hopeless:
            self._give_up("most of its episodes were lost")
        elif self._evaluation.done:
            self._finish(self._evaluation.outcomes)
        return True

    def close(self) -> None:
        """Closes the evaluator's own copies of the environment. The next job opens new ones."""
        environment = self._environment
        self._environment = None
        if environment:
            environment.close()

    def _own_copies(self) -> Environment:
        section = self._config.evaluation
        self._environment = self._environment or open_environment(self._config.env, section.copies, section.max_steps)
        return self._environment

    def _give_up(self, cause: str) -> None:
        self._evolver.report(f"an evaluation was given up: {cause}")
        self.close()
        self._finish([])

    def _finish(self, outcomes: list[Outcome]) -> None:
        self.result = pb.EvaluationResult(job=self._job, episodes=episodes_message(outcomes, self._config))
        self._evaluation = None
        self._evolver.beat_now()
