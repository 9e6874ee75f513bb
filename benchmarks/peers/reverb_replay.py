"""Reverb's inserts, and prioritised samples with updates, a second. It listens everywhere, so isolate it."""

import json
import sys
import time

import numpy as np
import reverb
import tensorflow as tf

job = json.loads(sys.argv[1])
step = {"observation": np.zeros(17, np.float32), "action": np.zeros(6, np.float32), "reward": np.float32(0)}
signature = {
    "observation": tf.TensorSpec([2, 17], tf.float32),
    "action": tf.TensorSpec([6], tf.float32),
    "reward": tf.TensorSpec([], tf.float32),
}
selectors, limiter = reverb.selectors, reverb.rate_limiters.MinSize(1)
table = reverb.Table("steps", selectors.Prioritized(0.6), selectors.Fifo(), job["steps"], limiter, signature=signature)
server = reverb.Server([table])
client = reverb.Client(f"localhost:{server.port}")
random = np.random.default_rng(0)


def insert(count):
    started = time.perf_counter()
    with client.trajectory_writer(num_keep_alive_refs=2) as writer:
        for number in range(count + 1):
            writer.append(step | {"observation": random.standard_normal(17, np.float32)})
            if number:
                past = writer.history
                item = {
                    "observation": past["observation"][-2:],
                    "action": past["action"][-2],
                    "reward": past["reward"][-2],
                }
                writer.create_item("steps", 1.0, item)
        writer.flush()
    return count / (time.perf_counter() - started)


def sample(batches, seconds):
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        keys = next(batches).info.key.numpy().tolist()
        client.mutate_priorities("steps", dict(zip(keys, random.random(len(keys)).tolist(), strict=True)))
        count += len(keys)
    return count / (time.perf_counter() - started)


inserts = [insert(job["steps"] // job["repeats"]) for _ in range(job["repeats"])]
dataset = reverb.TrajectoryDataset.from_table_signature(f"localhost:{server.port}", "steps", 512)
batches = iter(dataset.batch(256).prefetch(2))
sample(batches, 1)
print(json.dumps({"insert": inserts, "sample": [sample(batches, job["seconds"]) for _ in range(job["repeats"])]}))
