"""Each step's first priority, so that replay can rank it before any learner has seen it (Horgan et al. 2018)."""

import numpy as np

from common.data.chunks import TERMINATED, Chunks
from common.data.codec import Array


def first_priorities(chunks: Chunks, rewards: Array, values: Array, gamma: float, n: int) -> Array:
    """Returns each step's absolute n-step TD error, |R_k + gamma^k V(s_k) - V(s)|.

    R_k is the discounted sum of the next k rewards, where k is n, or what is left of the chunk if that is less.
    `rewards` are as the learner will see them, and `values` holds V for each of the chunks' observations.
    """
    steps = np.arange(chunks.steps)
    chunk = np.repeat(np.arange(len(chunks.length)), chunks.length)
    observations = steps + chunk  # each earlier chunk has one more observation than steps
    steps_left = np.cumsum(chunks.length)[chunk] - steps
    k = np.minimum(n, steps_left)
    rewards = np.pad(rewards, (0, n))
    reward_sum = sum(gamma**delay * rewards[steps + delay] * (delay < k) for delay in range(n))
    bootstraps = (chunks.ending[chunk] != TERMINATED) | (k < steps_left)
    error = reward_sum + bootstraps * gamma**k * values[observations + k] - values[observations]
    return np.abs(error).astype(np.float32)
