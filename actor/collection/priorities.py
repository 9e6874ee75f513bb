"""Each step's first priority, so that replay can rank it before any learner has seen it (Horgan et al. 2018)."""

import numpy as np

from common.data.chunks import TERMINATED, Chunks
from common.data.codec import Array


def first_priorities(chunks: Chunks, values: Array, gamma: float, n: int, reward_scale: float) -> Array:
    """|R_k + gamma^k V(s_k) - V(s)|, where k is n or what is left of the chunk. `values` is for each observation."""
    steps, chunk = np.arange(chunks.steps), np.repeat(np.arange(len(chunks.length)), chunks.length)
    left = np.cumsum(chunks.length)[chunk] - steps
    ahead, rewards = np.minimum(n, left), np.pad(chunks.columns["reward"] * reward_scale, (0, n))
    total = sum(gamma**delay * rewards[steps + delay] * (delay < ahead) for delay in range(n))
    goes_on = (chunks.ending[chunk] != TERMINATED) | (ahead < left)
    error = total + goes_on * gamma**ahead * values[steps + chunk + ahead] - values[steps + chunk]
    return np.abs(error).astype(np.float32)
