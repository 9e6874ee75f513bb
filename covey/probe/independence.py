"""Finds out whether two instances of an environment can exist side by side, as training needs them to."""

from collections.abc import Callable
from contextlib import closing

from actor.environments import open_environment
from actor.environments.gymnasium.process_state import keeping_global_generators
from actor.environments.interface import Environment, Rows
from actor.environments.recovery import ONE_INSTANCE_ADVICE
from common.config.tasks import Task
from common.errors import InputError
from covey.probe.playing import Record, play

_MOST_STEPS = 50
_SECONDS = 0.5
_PATIENCE = 60


def check_independence(first: Environment, task: Task, record: Record) -> None:
    """Adds to the record's problems or notes. It replays an episode alone, and again while another instance resets."""
    try:
        second = open_environment(task.env, copies=1)
    except InputError as error:
        record.problems[f"with one instance open, {error}; {ONE_INSTANCE_ADVICE}"] += 1
        return
    steps = max(3, min(_MOST_STEPS, int(_SECONDS * record.steps / (record.seconds or 1))))
    resets = iter(range(3))

    def disturb() -> None:
        if (seed := next(resets, None)) is not None:
            with keeping_global_generators():  # instances may share those, and that does no harm
                second.reset(seed + 1)

    with closing(second):
        alone = _trace(first, task, steps)
        if alone != _trace(first, task, steps):
            record.notes.append("the same seed gives different episodes, so `covey eval --seed` will not repeat")
        elif alone != _trace(first, task, steps, disturb):
            record.problems[
                "its instances share state: resetting one changes another's episode; set env.subprocess: true, or "
                + ONE_INSTANCE_ADVICE
            ] += 1


def _trace(environment: Environment, task: Task, steps: int, between: Callable[[], None] = lambda: None) -> list[int]:
    """Gives a hash of each observation and reward in the same random steps."""
    hashes = []

    def watch(rows: Rows) -> None:
        hashes.append(hash((rows.reward.tobytes(), *(column.tobytes() for column in rows.observed.values()))))
        between()

    play(environment, task, steps, _PATIENCE, 0, watch)
    return hashes
