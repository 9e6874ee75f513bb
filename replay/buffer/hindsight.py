"""Gives sampled windows one of the other goals that their actor stored with them (Andrychowicz et al. 2017)."""

import numpy as np

from common.data.codec import Array, Columns
from common.data.goals import DESIRED, GOALS, LENGTHS, REWARDS
from replay.buffer.storage import Storage


def relabel(windows: Columns, starts: Array, storage: Storage, burn_in: int, random: np.random.Generator) -> None:
    """Changes the goal, the rewards and the ending of the windows that were read at these slots.

    A window has K other goals, and keeps its own one time in K + 1. One that would have terminated is cut off there.
    """
    count = storage.columns[LENGTHS].shape[1]
    choices = random.integers(count + 1, size=len(starts))
    (changed,) = (choices < count).nonzero()
    goals, rewards, lengths = (
        storage.columns[name][starts[changed], choices[changed]] for name in (GOALS, REWARDS, LENGTHS)
    )
    windows[DESIRED] = np.asarray(windows[DESIRED])  # it may have come as frames
    windows[DESIRED][changed] = goals[:, None]
    windows["reward"][changed, burn_in + 1 :] = rewards
    windows["terminal"][changed] = lengths > 0
    is_reached = (lengths == 0)[:, None] | (np.arange(rewards.shape[1]) < lengths[:, None])
    windows["valid"][changed, burn_in + 1 :] &= is_reached
