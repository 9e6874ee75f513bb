"""The tasks of the suite, each with the score that it is measured against. docs/results.md gives the sources."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from common.errors import InputError, shorten, suggest

Half = Literal["tuning", "unseen"]
HALVES: tuple[Half, ...] = ("tuning", "unseen")


@dataclass(frozen=True)
class Task:
    """An environment, with its budget and the returns that count as 0 and as 1."""

    name: str
    env: str
    half: Half
    """Covey's defaults are chosen on the `tuning` half. docs/results.md gives the one exception."""
    reference: float
    """The return that counts as 1."""
    floor: float = 0
    """The return that counts as 0."""
    steps: int = 300_000
    needs_memory: bool = False

    @property
    def config(self) -> dict[str, Any]:
        """The task as a config, which says nothing of how to learn it beyond the need for a memory."""
        memory = {"network.memory": "gru"} if self.needs_memory else {}
        return {"env.id": self.env, "stop.env_steps": self.steps, **memory}

    def normalized(self, mean_return: float) -> float:
        """Gives a return on the scale on which the floor is 0 and the reference is 1."""
        return (mean_return - self.floor) / (self.reference - self.floor)


_TASKS = (
    Task("half-cheetah", "HalfCheetah-v5", "tuning", 14_500),
    Task("ant", "Ant-v5", "tuning", 7600),
    Task("walker2d", "Walker2d-v5", "tuning", 7300),
    Task("hopper", "Hopper-v5", "tuning", 4100),
    Task("humanoid", "Humanoid-v5", "tuning", 12_600),
    Task("mountain-car-continuous", "MountainCarContinuous-v0", "tuning", 94.7, steps=50_000),
    Task("lunar-lander", "LunarLander-v3", "tuning", 242, steps=200_000),
    Task("repeat-previous", "popgym:popgym-RepeatPreviousEasy-v0", "tuning", 1, -0.5, 100_000, needs_memory=True),
    Task("cheetah-run", "dm_control/cheetah-run-v0", "unseen", 860),
    Task("walker-run", "dm_control/walker-run-v0", "unseen", 780),
    Task("finger-turn-hard", "dm_control/finger-turn_hard-v0", "unseen", 815),
    Task("hopper-stand", "dm_control/hopper-stand-v0", "unseen", 769),
    Task("ball-in-cup-catch", "dm_control/ball_in_cup-catch-v0", "unseen", 1000),
    Task("bipedal-walker", "BipedalWalker-v3", "unseen", 298),
    Task("acrobot", "Acrobot-v1", "unseen", -74, floor=-500, steps=100_000),
)
TASKS = {task.name: task for task in _TASKS}


def choose_tasks(names: Iterable[str]) -> list[Task]:
    """Gives the tasks that some names stand for, once each. A name is a task's, its environment's or a half's."""
    chosen: list[Task] = []
    for name in names:
        wanted = _plain(name)
        found = [task for task in _TASKS if wanted in (task.name, _plain(task.env), task.half)]
        if not found:
            raise InputError(f"the suite has no task {shorten(name)!r}; {suggest(wanted, [*TASKS, *HALVES])}")
        chosen += [task for task in found if task not in chosen]
    return chosen


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-")
