"""Implements `covey record`, which plays a policy and keeps its episodes."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actor.environments import open_environment
from actor.environments.gymnasium.goals import as_ordinary_copies
from actor.environments.interface import Environment, Launch, Rows
from actor.environments.viewing import open_in_window
from common.config import Config
from common.config.environments import for_this_machine
from common.config.tasks import Task
from common.data.chunks import TERMINATED, TRUNCATED
from common.data.codec import Columns
from common.data.spec import EnvSpec
from common.errors import InputError, RunError
from common.policy.batches import unscale_actions
from common.runs.checkpoint import Checkpoint
from common.runs.directory import RunDirectory, SavedCheckpoint
from common.runs.summary import Summary
from covey.demonstrations.episodes import Demonstrations, Episode, checked_episode
from covey.demonstrations.folders import FolderWriter
from covey.demonstrations.tasks import config_of
from covey.demonstrations.teachers import FunctionTeacher, SavedTeacher, Teacher, find_function
from covey.local.inspection import hosting_an_environment
from covey.origins import AnyPath, as_path, locate
from covey.playing import MAX_EPISODES, check_overrides, config_to_play, whole_number
from covey.script_environments import check_unchanged, objects_of

_PROGRESS_SECONDS = 10


def record(
    env: Any,
    policy: Any = None,
    episodes: int = 20,
    out: AnyPath = "shown",
    *,
    seed: int = 0,
    sample: bool = False,
    checkpoint: str | int = "best",
    overrides: Mapping[str, Any] | None = None,
    render: bool = False,
    unity_path: AnyPath | None = None,
    editor: bool = False,
) -> Demonstrations:
    """Plays episodes, adds them to the folder `out` in the environment's own units, and returns them.

    `env` is anything that `train` takes, an open Gymnasium environment, or a run. `policy` is a run, a `Policy`,
    "random", or any function of an observation, which may be named as "FILE.py:NAME". If `env` is a run, the default is
    its own policy.

    A function that has a parameter `action_mask` is given the mask. If it has a method `reset`, that is called before
    each episode. `checkpoint` and `sample` are for a run's policy. `overrides` has dotted keys of `env`, and `render`
    shows a window. If the recording fails or is interrupted, the episodes that had ended are kept.
    """
    episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = whole_number("seed", seed, 0)
    folder = as_path(out, "out")
    check_overrides(overrides)
    if policy is None and not _is_a_run(env):
        raise InputError("give a policy: a run, random, or a function of the observation, as in bots.py:steer")
    function = None if policy is None else find_function(policy)
    saved = None if function else _read(env if policy is None else policy, checkpoint)

    with _config_to_record(env, checkpoint, overrides or {}) as config, ExitStack() as cleanup:
        build = None if unity_path is None else as_path(unity_path, "unity_path")
        config.env = for_this_machine(config.env, build, editor)
        if function:  # so that it gets the environment's own observations
            config.env = as_ordinary_copies(config.env)
        task = config.training_task(config.last_lesson)
        cleanup.enter_context(hosting_an_environment())
        limit = config.evaluation.max_steps
        if render:
            environment = open_in_window(task.env, limit, seed)
        else:
            in_parallel = saved and task.env.abilities.evaluates_apart
            copies = min(episodes, config.evaluation.copies) if in_parallel else 1
            environment = open_environment(task.env, copies, limit, Launch(seed))
        cleanup.enter_context(closing(environment))
        random = np.random.default_rng([seed, 1])
        teacher = (
            SavedTeacher(saved, environment, random, sample)
            if saved
            else FunctionTeacher(function, environment, random)
        )
        writer = FolderWriter(folder, environment.spec)
        cleanup.callback(writer.flush)
        recorded = []
        try:
            for episode in _play(environment, task, teacher, episodes, seed):
                writer.add(episode)
                recorded.append(episode)
        finally:
            if 0 < len(recorded) < episodes:
                print(f"{len(recorded):,} of the episodes had ended, and are kept in {folder}", file=sys.stderr)
    note = f"{folder} had {writer.earlier:,} episodes already, and keeps them; the same seed repeats their starts"
    return Demonstrations(recorded, [note] if writer.earlier else [], folder)


def _is_a_run(given: Any) -> bool:
    if isinstance(given, Summary | SavedCheckpoint):
        return True
    if not isinstance(given, str | os.PathLike):
        return False
    path = as_path(os.fspath(given).rpartition("@")[0] or given, "env")
    return RunDirectory(path).checkpoints.is_dir() or path.suffix == ".safetensors"


def _read(run: Any, checkpoint: str | int) -> Checkpoint:
    saved = Checkpoint.read(locate(run, checkpoint), with_state=False)
    if saved.description.policy:
        raise InputError("demonstrations are for a run with one policy, and cannot be made of a game")
    return saved


@contextmanager
def _config_to_record(env: Any, checkpoint: str | int, overrides: Mapping[str, Any]) -> Iterator[Config]:
    """Yields the config whose last lesson is to be played. A run is played without its `evaluation.env`."""
    if not _is_a_run(env):
        yield config_of(env, overrides)
        return
    trained = _read(env, checkpoint).description.config
    trained.evaluation.env = {}
    with objects_of(trained, overrides) as named:
        config = config_to_play(trained, named, None)
        check_unchanged(trained, config)
        yield config


@dataclass
class _Playing:
    """An episode under way, with the row of each tick in which it took part."""

    number: int
    observed: list[Columns] = field(default_factory=list)
    actions: list[Columns] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)

    def observe(self, rows: Rows, row: int) -> None:
        self.observed.append({name: column[row] for name, column in rows.observed.items()})
        self.rewards.append(rows.reward[row])

    def finish(self, spec: EnvSpec, terminated: bool) -> Episode:
        columns = _stacked(self.observed) | unscale_actions(spec, _stacked(self.actions))
        columns["reward"] = np.array(self.rewards[1:], np.float64)
        return checked_episode(f"episode {self.number}", spec, columns, TERMINATED if terminated else TRUNCATED)


def _play(environment: Environment, task: Task, teacher: Teacher, wanted: int, seed: int) -> Iterator[Episode]:
    """Yields the first episodes to start, since the first to end would be the short ones. Lost ones are replaced."""
    playing: dict[int, _Playing] = {}
    uncounted: set[int] = set()
    started = finished = lost = 0
    next_word = time.monotonic() + _PROGRESS_SECONDS
    tick = environment.reset(seed, wanted if task.env.abilities.starts_on_demand else None, task)
    while finished < wanted:
        rows = tick.deciding
        numbers = rows.episodes.tolist()
        for number in numbers:
            if number in playing or number in uncounted:
                continue
            if finished + len(playing) < wanted:
                playing[number] = _Playing(started)
                started += 1
            else:
                uncounted.add(number)
        actions = teacher.act(rows, lambda number: _place(playing.get(number))) if numbers else {}
        for row, number in enumerate(numbers):
            if episode := playing.get(number):
                episode.observe(rows, row)
                episode.actions.append(
                    {name: actions[name][row] for name in ("continuous", "discrete") if name in actions}
                )
        tick = environment.step(actions)
        for problem in (*tick.problems, *tick.doubts):
            print(problem, file=sys.stderr)
        lost += sum(playing.pop(number, None) is not None for number in tick.lost)
        for row, outcome in enumerate(tick.outcomes):
            if (episode := playing.pop(outcome.episode, None)) and tick.ended:
                episode.observe(tick.ended, row)
                finished += 1
                yield episode.finish(environment.spec, outcome.terminated)
        over = [*tick.lost, *(outcome.episode for outcome in tick.outcomes)]
        uncounted.difference_update(over)
        teacher.forget(over)
        if lost > 10 + 3 * wanted:
            raise RunError(f"{task.env.id} fails in most episodes with this policy")
        if time.monotonic() > next_word:
            next_word = time.monotonic() + _PROGRESS_SECONDS
            print(f"{finished} of {wanted} episodes", file=sys.stderr)


def _place(episode: _Playing | None) -> str:
    return f"episode {episode.number}, step {len(episode.actions)}" if episode else "an episode that is not kept"


def _stacked(rows: list[Columns]) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
