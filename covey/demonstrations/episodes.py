"""Episodes in the environment's own units. Every format is read into these, and checked as it is."""

import os
import statistics
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

import numpy as np

from common.data.chunks import RUNNING, TERMINATED, TRUNCATED
from common.data.codec import Array, Columns
from common.data.layout import Column, check_shapes, find_bad_value, observed_columns
from common.data.spaces import Space
from common.data.spec import EnvSpec
from common.errors import InputError, MessageError
from common.policy.batches import RowError, scale_actions
from common.policy.estimates import nest
from common.runs.demonstrations import check_fit
from common.runs.summary import show_return


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """One episode of n steps. It has n + 1 observations, since the last step leads to one too."""

    name: str
    """Where it came from, as messages name it."""
    spec: EnvSpec
    """Its spaces."""
    columns: Columns
    """Its arrays by name, as docs/formats.md lists them."""
    ending: int
    """1 if it terminated, 2 if it was truncated, and 0 if the recording stopped first."""

    def __len__(self) -> int:
        return len(self.columns[next(self.spec.action.leaves()).name("action")])

    def __repr__(self) -> str:
        return f"<covey.Episode: {self.name}, of {len(self):,} steps>"

    @property
    def observations(self) -> Any:
        """The n + 1 observations, as an array, or as dicts and tuples of arrays in the form of the space."""
        return self._nested(self.spec.observation, "observation")

    @property
    def actions(self) -> Any:
        """The n actions, likewise."""
        return self._nested(self.spec.action, "action")

    @property
    def rewards(self) -> Array | None:
        """The n rewards, or None if there are none."""
        return self.columns.get("reward")

    @property
    def masks(self) -> Array | None:
        """The legal choices at each observation, or None if there are no masks."""
        return self.columns.get("mask")

    @property
    def terminated(self) -> bool:
        """Whether its last step terminated it."""
        return self.ending == TERMINATED

    @property
    def truncated(self) -> bool:
        """Whether a time limit, or the like, ended it."""
        return self.ending == TRUNCATED

    def _nested(self, space: Space, root: str) -> Any:
        leaves = space.leaves()
        return nest(space, lambda _: self.columns[next(leaves).name(root)])


@dataclass(frozen=True, eq=False, repr=False)
class Demonstrations(Sequence[Episode]):
    """A list of episodes with the same spaces. One that was just written can stand for its folder's path."""

    episodes: list[Episode]
    """The episodes, in order."""
    notes: list[str] = field(default_factory=list)
    """Sentences on what was left out or guessed in reading them."""
    path: Path | None = None
    """The folder that they were written to."""

    @overload
    def __getitem__(self, index: int) -> Episode: ...

    @overload
    def __getitem__(self, index: slice) -> "Demonstrations": ...

    def __getitem__(self, index: int | slice) -> "Episode | Demonstrations":
        return Demonstrations(self.episodes[index], self.notes) if isinstance(index, slice) else self.episodes[index]

    def __len__(self) -> int:
        return len(self.episodes)

    def __repr__(self) -> str:
        return f"<covey.Demonstrations: {self}>"

    def __str__(self) -> str:
        text = f"{len(self):,} episode{'' if len(self) == 1 else 's'} of {self.steps:,} steps in all"
        return text if self.mean_return is None else f"{text}, with a mean return of {show_return(self.mean_return)}"

    def __fspath__(self) -> str:
        if self.path is None:
            raise InputError("these demonstrations are in no folder; write them with covey.write_demonstrations")
        return os.fspath(self.path)

    @property
    def spec(self) -> EnvSpec:
        """The spaces of the first episode. They are masked if those of any episode are."""
        return next((each.spec for each in self.episodes if each.spec.masked), self.episodes[0].spec)

    @property
    def steps(self) -> int:
        """The steps in all the episodes together."""
        return sum(map(len, self.episodes))

    @property
    def returns(self) -> list[float]:
        """The return of each episode that has rewards, and that ended before its recording did."""
        ended = (each.rewards for each in self.episodes if each.ending != RUNNING)
        return [float(rewards.sum()) for rewards in ended if rewards is not None]

    @property
    def mean_return(self) -> float | None:
        """The mean of `returns`, or None if there are none."""
        return statistics.fmean(returns) if (returns := self.returns) else None

    def to_minari(self, dataset_id: str, env: Any = None) -> Path:
        """Writes a Minari dataset with this id, such as `shop/expert-v0`, in Minari's own folder. It returns its path.

        With `env`, a Gymnasium environment or its id, Minari can recover that environment from the dataset.
        """
        from covey.demonstrations.minari_datasets import write_minari

        return write_minari(self, dataset_id, env)


def check_spaces(episodes: Sequence[Episode], wanted: EnvSpec, other: str) -> None:
    """Raises InputError, which names the first episode that cannot stand for one of `wanted`."""
    checked = set()
    for episode in episodes:
        if id(episode.spec) not in checked:
            checked.add(id(episode.spec))
            check_fit(episode.spec, wanted, episode.name, other)


def episode_columns(spec: EnvSpec) -> tuple[dict[str, Column], dict[str, Column]]:
    """Gives the columns with a row for each observation, and those of the action."""
    actions = {leaf.name("action"): Column(leaf.space.shape, leaf.space.dtype) for leaf in spec.action.leaves()}
    return observed_columns(spec), actions


@contextmanager
def naming(episode: str) -> Iterator[None]:
    """Starts the message of any error in the block with the episode's name, and with the step if that is known."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{episode}, step {error.row}: {error.problem}") from None
    except (InputError, MessageError) as error:
        raise InputError(f"{episode}: {error}") from None


def checked_episode(name: str, spec: EnvSpec, columns: Columns, ending: int) -> Episode:
    """Makes an episode. Raises InputError, which names it, if it has a value that must not be trained on."""
    observed, acted = episode_columns(spec)
    with naming(name):
        if ending not in (RUNNING, TERMINATED, TRUNCATED):
            raise InputError(f"its ending is {ending}, but must be 0, 1 or 2")
        steps = len(columns.get(next(iter(acted)), ()))
        check_shapes(columns, observed, steps + 1)
        check_shapes(columns, acted | ({"reward": Column((), "float64")} if "reward" in columns else {}), steps)
        if spec.masked:  # nothing is chosen at the last observation, so its mask is often empty
            last = columns["mask"][-1:]
            if find_bad_value({"mask": last}, spec):
                columns = columns | {"mask": np.concatenate([columns["mask"][:-1], np.ones_like(last)])}
        _check_values({name: column for name, column in columns.items() if name not in acted}, spec)
        actions = scale_actions(spec, {name: columns[name] for name in acted})
        if spec.masked:
            check_legal(spec, actions["discrete"], columns["mask"][:-1])
    return Episode(name, spec, columns, ending)


def check_legal(spec: EnvSpec, discrete: Array, masks: Array) -> None:
    """Raises RowError for the first of these choices that its mask forbids."""
    is_legal = np.take_along_axis(masks, discrete + np.cumsum((0, *spec.branches[:-1])), 1).all(1)
    if not is_legal.all():
        raise RowError(int(is_legal.argmin()), len(discrete), "the action is one that its mask forbids")


def _check_values(columns: Columns, spec: EnvSpec) -> None:
    def problem_within(rows: int) -> str | None:
        return find_bad_value({name: column[:rows] for name, column in columns.items()}, spec)

    rows = max(map(len, columns.values()))
    if problem_within(rows):
        row = bisect_left(range(1, rows + 1), True, key=lambda count: bool(problem_within(count)))
        raise RowError(row, rows, str(problem_within(row + 1)))
