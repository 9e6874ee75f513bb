"""cpprb's inserts, and prioritised samples with updates, a second, in process."""

import json
import sys
import time

import numpy as np
from cpprb import PrioritizedReplayBuffer

job = json.loads(sys.argv[1])
shapes = {"observation": 17, "action": 6, "reward": 1, "next_observation": 17}
buffer = PrioritizedReplayBuffer(job["steps"], {name: {"shape": size} for name, size in shapes.items()})
block = {name: np.zeros((1024, size), np.float32) for name, size in shapes.items()}
random = np.random.default_rng(0)


def rate(work, size):
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < job["seconds"]:
        work()
        count += size
    return count / (time.perf_counter() - started)


def sample():
    buffer.update_priorities(buffer.sample(256)["indexes"], random.random(256))


inserts = [rate(lambda: buffer.add(**block), 1024) for _ in range(job["repeats"])]
print(json.dumps({"insert": inserts, "sample": [rate(sample, 256) for _ in range(job["repeats"])]}))
