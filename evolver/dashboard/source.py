"""What the dashboard knows of one run, and what it may do to it."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, get_args

from pydantic import BaseModel

from common.config import Config
from common.runs.directory import RunDirectory
from common.runs.summary import Outcome
from evolver.dashboard.video import VideoOrigin, origin_of
from evolver.reporting.status import MemberStatus, RunStatus, Status
from evolver.storage.database import Database


class Controls(Protocol):
    """What the dashboard may do to a live run."""

    def set_paused(self, paused: bool) -> None:
        """Pause or resume the run."""

    def stop(self) -> None:
        """Begin to stop the run."""

    def save_checkpoints(self) -> Awaitable[list[str]]:
        """Save a checkpoint of each training member, and give their paths."""


class RunEntry(BaseModel):
    """One of the runs that the dashboard shows."""

    number: int
    """What the other routes take as `run`."""
    label: str
    """The name of its folder, with as much of the path as tells it from the others."""
    path: str
    run: RunStatus
    error: str | None
    """Why it failed, if it did."""
    video_time: float | None
    """When its video was saved, in seconds since 1970, if it has one."""
    video_origin: VideoOrigin | None = None
    """The evaluation that its video shows, if that is known."""
    differences: dict[str, str] = {}
    """Among several runs, its value of each config key that differs between them, as `covey compare` shows it."""
    member_labels: dict[int, str] = {}
    """In a game, what the page calls each member, such as `hider` or `hider (member 3)`."""


@dataclass
class Source:
    """All that the routes read from: a live run, or the directory that one left."""

    directory: RunDirectory
    config: Config
    database: Database
    status: Callable[[], Status]
    controls: Controls | None
    """None for a run that is only being read."""
    failure: Callable[[], str | None] = lambda: None
    """Says why the run failed, where its events may not."""

    def shown_status(self) -> Status:
        """Gives the status. Once the run has ended, nothing in it is alive or has a speed."""
        status = self.status()
        if has_ended(status):
            run = status.run
            run.steps_per_second = run.updates_per_second = 0
            run.seconds_left = run.bottleneck = run.replay_fill = None
            run.waiting_for = []
            run.evaluations = []
            for member in status.members:
                member.actors = 0
                member.learner = None
            for process in status.processes:
                process.alive = False
                process.rate = 0
                process.policy_lag = None
        return status

    def entry(self, number: int, label: str) -> RunEntry:
        """Describes the run for the list of runs."""
        status = self.shown_status()
        video = self.directory.video
        video_time = video.stat().st_mtime if video.is_file() else None
        return RunEntry(
            number=number,
            label=label,
            path=str(self.directory.path.absolute()),
            run=status.run,
            error=(self.failure() or _failure_in_events(status)) if status.run.state == "failed" else None,
            video_time=video_time,
            video_origin=origin_of(self.database, video_time),
            member_labels=_member_labels(status.members),
        )


def has_ended(status: Status) -> bool:
    """Says whether the run's state is an outcome."""
    return status.run.state in get_args(Outcome)


def labels(sources: list[Source]) -> list[str]:
    """Names each run by the shortest end of its path that no other run's has."""
    paths = [source.directory.path.resolve().parts for source in sources]

    def label(path: tuple[str, ...]) -> str:
        length = 1
        while any(other != path and other[-length:] == path[-length:] for other in paths):
            length += 1
        return "/".join(path[-length:]).replace("//", "/")

    return [label(path) for path in paths]


def _member_labels(members: list[MemberStatus]) -> dict[int, str]:
    """A member's number is added only where its policy does not tell it from the others."""
    names = {each.id: each.policy + (" exploiter" if each.is_exploiter else "") for each in members if each.policy}
    counts = Counter(names.values())
    return {number: name if counts[name] == 1 else f"{name} (member {number})" for number, name in names.items()}


def _failure_in_events(status: Status) -> str | None:
    for event in reversed(status.events):
        if event.source == "evolver" and (stopping := re.fullmatch("stopping: (.*)", event.text, re.DOTALL)):
            return stopping[1] if event.level == "warning" else None
    return None
