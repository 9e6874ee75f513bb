"""A table with one row for each episode, which is read and changed for many episodes at once."""

import numpy as np

from common.data.codec import Array, Columns


class EpisodeRows:
    """Does the work of a dict from an episode's number to a row of some columns, with no Python for each episode.

    It keeps the numbers sorted, so every operation costs a few passes over arrays. It copies what it is given.
    """

    def __init__(self) -> None:
        self._numbers: Array = np.zeros(0, np.int64)
        self._columns: Columns = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def read(self, episodes: Array, into: Columns) -> None:
        """Copies the row of `episodes[i]` to row i of `into`. Where it has none, `into` stays as it is."""
        asked, held = self._find(episodes)
        if len(held):
            for name, column in into.items():
                column[asked] = self._columns[name].take(held, axis=0)

    def write(self, episodes: Array, columns: Columns) -> None:
        """Sets the rows of these episodes, which must all differ."""
        self.remove(episodes)
        if len(self):
            episodes = np.concatenate([self._numbers, episodes])
            columns = {name: np.concatenate([self._columns[name], column]) for name, column in columns.items()}
        self._keep(episodes, columns, np.argsort(episodes))

    def remove(self, episodes: Array) -> None:
        """Drops the rows of these episodes, where it has them."""
        _, held = self._find(episodes)
        if len(held):
            self._keep(self._numbers, self._columns, np.delete(np.arange(len(self)), held))

    def _find(self, episodes: Array) -> tuple[Array, Array]:
        """Returns the positions of the episodes that it has: in `episodes`, and in its own columns."""
        if not len(self):
            return self._numbers, self._numbers
        places = self._numbers.searchsorted(episodes)
        (asked,) = (self._numbers.take(places, mode="clip") == episodes).nonzero()
        return asked, places[asked]

    def _keep(self, numbers: Array, columns: Columns, rows: Array) -> None:
        self._numbers = numbers[rows]
        self._columns = {name: column.take(rows, axis=0) for name, column in columns.items()}
