"""Experience as actors send it: many chunks, by column."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from common.data.codec import Array, Columns
from common.data.frames import Stacks
from common.data.layout import Column, Layout, check_shapes, find_bad_value
from common.errors import MessageError

RUNNING: Final = 0
TERMINATED: Final = 1
TRUNCATED: Final = 2

MAX_MESSAGE_STEPS = 1 << 20

PER_CHUNK = {
    "episode": Column((), "int64"),
    "first_step": Column((), "int64"),
    "length": Column((), "int32"),
    "ending": Column((), "int8"),
}


@dataclass(frozen=True)
class Chunks:
    """A message of experience. Chunk i is `length[i]` consecutive steps of one episode.

    Observation columns hold `length[i] + 1` rows for it, and step columns `length[i]`, in the chunks' order. A message
    holds at most one chunk of an episode. A chunk of no steps only says that its episode was cut off. In
    replay, a column that the layout cuts into frames may be Stacks.
    """

    episode: Array
    first_step: Array
    length: Array
    ending: Array
    columns: Columns

    @property
    def steps(self) -> int:
        """Returns the number of steps in all the chunks together."""
        return len(self.columns["reward"])

    @property
    def continued_rows(self) -> Array:
        """Returns the positions of the observations with which later chunks will begin."""
        rows: Array = (np.cumsum(self.length + 1) - 1)[self.ending == RUNNING]
        return rows

    def flattened(self) -> Columns:
        """Returns every array by name, which is the form that is sent and dumped."""
        return {name: getattr(self, name) for name in PER_CHUNK} | self.columns

    @classmethod
    def checked(cls, arrays: Columns, layout: Layout) -> "Chunks":
        """Reverses `flattened` for arrays from another process. Raises MessageError if they are not valid."""
        arrays = {
            name: np.asarray(array) if isinstance(array, Stacks) and array.cut != layout.cuts.get(name) else array
            for name, array in arrays.items()
        }
        count = arrays["length"].size if "length" in arrays else 0
        check_shapes(arrays, PER_CHUNK, count)
        episode, first_step, length, ending = (arrays[name] for name in PER_CHUNK)
        steps = int(length.sum(dtype=np.int64))
        if not count or length.min() < 0 or steps + count > MAX_MESSAGE_STEPS:
            raise MessageError(f"a message holds 1 to {MAX_MESSAGE_STEPS:,} observations, in chunks of 0 steps or more")
        if not 0 <= first_step.min() <= first_step.max() < 1 << 40:
            raise MessageError("first_step is out of range")
        if ending.min() < RUNNING or ending.max() > TRUNCATED or (ending[length == 0] != TRUNCATED).any():
            raise MessageError("ending must be 0, 1 or 2, and 2 in a chunk of no steps")
        if len(set(episode.tolist())) < count:  # quicker than np.unique on a few chunks
            raise MessageError("two chunks in one message are of the same episode")
        columns = {name: array for name, array in arrays.items() if name not in PER_CHUNK}
        if unknown := columns.keys() - layout.columns.keys():
            raise MessageError(f"this run has no column {min(unknown)!r:.80}")
        check_shapes(columns, layout.per_observation, steps + count)
        check_shapes(columns, layout.per_step, steps)
        if problem := find_bad_value(columns, layout.spec):
            raise MessageError(problem)
        return cls(episode, first_step, length, ending, columns)
