"""The events that a run gives its callbacks. A callback is any function that takes one event."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from common.runs.summary import Summary

# How to stop each event's run. It is kept apart, so that an event is plain data that can be copied or pickled.
_STOPS: "WeakKeyDictionary[Event, Callable[[], None]]" = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, eq=False)
class Event:
    """Something that has happened in a run. Tell the kinds apart with `isinstance`, or by `kind`."""

    kind: ClassVar[str]
    """One of `progress`, `evaluation`, `checkpoint`, `lesson` and `end`."""
    env_steps: int
    """The environment steps at which it happened."""
    seconds: float
    """The training time at which it happened."""

    def stop(self) -> None:
        """Asks the run to save a checkpoint and end, with the status `interrupted`. It can be resumed."""
        if stop := _STOPS.get(self):
            stop()


@dataclass(frozen=True, kw_only=True, eq=False)
class ProgressEvent(Event):
    """How far the run has come. There are about two a second, and a callback that is slower gets only the newest."""

    kind = "progress"
    updates: int
    steps_per_second: float
    progress: float | None
    """How far the run is towards its nearest limit, from 0 to 1."""
    train_return: float | None
    """The mean of the last 20 training episodes. In a population, it is the highest of the members'."""
    eval_return: float | None
    """The latest evaluation's mean return. In a population, it is the highest of the members'."""
    status: dict[str, Any] = field(repr=False)
    """All that `covey status --json` prints."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EvaluationEvent(Event):
    """A checkpoint has been scored. `env_steps` is the step at which that checkpoint was taken."""

    kind = "evaluation"
    member: int
    mean_return: float
    returns: list[float] = field(repr=False)
    """Each episode's return."""
    success_rate: float | None
    metrics: dict[str, float]
    """The environment's own metrics, by names such as `env/cost`."""
    is_best: bool
    """Whether this checkpoint has become the run's best."""
    confirming: bool
    """Whether these are the fresh episodes that check an earlier score, which met `stop.return`."""
    checkpoint: Path
    """The file that was played, on the evolver's machine."""
    policy: str | None = None
    """In a game, the member's policy."""
    rating: float | None = None
    """In self-play, the rating with which the checkpoint has joined the league."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckpointEvent(Event):
    """A checkpoint has been saved."""

    kind = "checkpoint"
    member: int
    updates: int
    path: Path
    """The file, on the evolver's machine. It is deleted once the member has `checkpoint.keep` newer ones."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LessonEvent(Event):
    """A lesson of the curriculum has begun."""

    kind = "lesson"
    number: int
    """Counted from 1."""
    lessons: int
    name: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class EndEvent(Event):
    """The run is over, however it ended. This is always the last event."""

    kind = "end"
    summary: Summary


Callback = Callable[[Event], object]


def connect(event: Event, stop: Callable[[], None]) -> None:
    """Has `event.stop` call this function."""
    _STOPS[event] = stop
