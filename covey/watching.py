"""Follows an evolver's stream of statuses and milestones, and turns it into events."""

import json
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from typing import Any

from common.errors import CoveyError
from common.rpc.channels import RETRY_SECONDS
from common.runs.summary import Summary
from common.v1 import evolver_pb2 as pb
from covey.client import Client, UnreachableError
from covey.events import CheckpointEvent, EvaluationEvent, Event, LessonEvent, ProgressEvent

INTERRUPTIBLE_SECONDS = 0.25
"""How long one wait for a lock may take. On Windows, Ctrl-C takes effect only between two."""
_DRAIN_SECONDS = 5


class Watcher:
    """Gives `post` a run's events from a thread of its own, and reconnects after an outage.

    It starts after the milestone with the id `after`, or from now on if that is None. It gives up once the evolver has
    been away for `patience` seconds.
    """

    def __init__(self, client: Client, post: Callable[[Event], None], after: int | None, patience: float) -> None:
        self.status: dict[str, Any] | None = None
        """The newest status that has arrived."""
        self.summary: Future[Summary] = Future()
        """Gets the run's summary, or the reason why there will be none."""
        self._client = client
        self._post = post
        self._last = after
        self._patience = patience
        self._closed = threading.Event()
        self._settled = threading.Event()  # there has been a reply, or there will be none
        self.summary.add_done_callback(lambda _: self._settled.set())
        self._thread = threading.Thread(target=self._follow, name="covey-watcher", daemon=True)

    def start(self) -> None:
        """Begins to follow the run."""
        self._thread.start()

    def wait_until_connected(self) -> None:
        """Waits until the first status has arrived, or until none can."""
        while not self._settled.wait(INTERRUPTIBLE_SECONDS):
            pass

    def close(self) -> None:
        """Stops following, once what an evolver that has exited had sent is read. Close the client afterwards."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(_DRAIN_SECONDS)
        self._settled.set()

    def give_up(self, reason: CoveyError) -> None:
        """Stops following a run that goes on. Close the client afterwards."""
        self._closed.set()
        with suppress(InvalidStateError):  # the run has just ended
            self.summary.set_exception(reason)

    def _follow(self) -> None:
        last_heard = time.monotonic()
        while not self._closed.wait(RETRY_SECONDS):
            try:
                for reply in self._client.watch(self._last):
                    last_heard = time.monotonic()
                    self._take(reply)
                    if reply.summary_json:
                        with suppress(InvalidStateError):  # it has just been given up
                            self.summary.set_result(Summary.model_validate_json(reply.summary_json))
                        return
            except CoveyError as error:
                if not isinstance(error, UnreachableError) or time.monotonic() - last_heard > self._patience:
                    self.give_up(error)
                    return

    def _take(self, reply: pb.WatchReply) -> None:
        if self._last and (missed := reply.last - self._last - len(reply.milestones)) > 0:
            warnings.warn(f"{missed:,} events were missed while the evolver was out of reach", stacklevel=1)
        self._last = reply.last
        status = self.status = json.loads(reply.status_json)
        self._settled.set()
        for milestone in reply.milestones:
            if event := _as_event(milestone):
                self._post(event)
        if (
            status["run"]["env_steps"] or status["run"]["updates"]
        ):  # before that, there would be no checkpoint to stop with
            self._post(_progress(status))


def _progress(status: dict[str, Any]) -> ProgressEvent:
    run = status["run"]
    train_returns = [member["train_return"] for member in status["members"] if member["state"] != "retired"]
    return ProgressEvent(
        **{key: run[key] for key in ("env_steps", "seconds", "updates", "steps_per_second", "progress", "eval_return")},
        train_return=max((each for each in train_returns if each is not None), default=None),
        status=status,
    )


def _as_event(milestone: pb.Milestone) -> Event | None:
    """Gives None for a kind of milestone that only a later release knows."""
    when: dict[str, Any] = {"env_steps": milestone.env_steps, "seconds": milestone.seconds}
    if milestone.HasField("evaluation"):
        score = milestone.evaluation
        return EvaluationEvent(
            **when,
            member=score.member,
            mean_return=score.mean_return,
            returns=list(score.returns),
            success_rate=score.success_rate if score.HasField("success_rate") else None,
            metrics=dict(score.metrics),
            is_best=score.is_best,
            confirming=score.confirming,
            checkpoint=Path(score.checkpoint),
            policy=score.policy or None,
            rating=score.rating if score.HasField("rating") else None,
        )
    if milestone.HasField("checkpoint"):
        saved = milestone.checkpoint
        return CheckpointEvent(**when, member=saved.member, updates=saved.updates, path=Path(saved.path))
    if milestone.HasField("lesson"):
        lesson = milestone.lesson
        return LessonEvent(**when, number=lesson.number, lessons=lesson.lessons, name=lesson.name or None)
    return None
