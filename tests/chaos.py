"""Kills, freezes and cuts off the processes of a real run, then audits every step that was taken."""

import random
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

import numpy as np
from harness import entry, stored_rows, wait_for

ROLES = ("evolver", "replay-server", "learner", "actor", "actor")
SNAPSHOT_SECONDS = 2
NETWORK_FILE = """
from torch import nn
class Untagged(nn.Module):
    def forward(self, observation):
        return observation["observation/goal"]
make_encoder = lambda shapes: Untagged()
"""
SETTINGS = {
    "network.file": "network.py",
    "env.copies": 2,
    "replay.capacity": 5e6,
    "replay.snapshot_seconds": SNAPSHOT_SECONDS,
    "checkpoint.every_seconds": 5,
    "evaluation.every_steps": 2000,
}


class Chaos:
    def __init__(self, cluster, network, seed):
        """Without a network there are no partitions."""
        self.cluster, self.network, self.rng = cluster, network, random.Random(seed)
        self.faults, self.noticed, self.recovered = Counter(), [], []
        Path("network.py").write_text(NETWORK_FILE)
        if network:
            cluster.connect(f"{network.prefix}.1")
        self.processes = [self._start(index) for index in range(len(ROLES))]
        self._wait_for_training(range(len(ROLES)))

    def plan(self, rounds):
        """Each round has every kind of fault for every role, in a random order."""
        kinds = ["kill", "freeze"] + ["partition"] * bool(self.network)
        for _ in range(rounds):
            faults = [(kind, index) for kind in kinds for index in (0, 1, 2, self.rng.choice([3, 4]))]
            yield from self.rng.sample(faults, len(faults))

    def strike(self, kind, index):
        process, lasting = self.processes[index], self.rng.random() < 0.5
        waiting = [self.cluster.log(worker).count("waiting for the evolver") for worker in self.processes[1:]]
        if kind == "partition":
            self.network.set_connected(index + 1, False)
        else:
            process.send_signal(signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        struck = time.monotonic()
        if not lasting:
            time.sleep(self.rng.uniform(0, 3))  # the fault's own length, not a wait for anything
        else:
            if index:
                self.cluster.until(lambda status: not entry(status, process)["alive"], f"{kind} to be noticed")
            for worker, before in zip(self.processes[1:], waiting, strict=True) if not index else ():
                wait_for(lambda: self.cluster.log(worker).count("waiting for the evolver") > before)  # noqa: B023
            self.noticed.append(time.monotonic() - struck)

        returned = time.monotonic()
        if kind == "partition":
            self.network.set_connected(index + 1, True)
        elif kind == "freeze":
            process.send_signal(signal.SIGCONT)
        else:
            process.wait()
            self.processes[index] = self._start(index)
        self._wait_for_training([index])
        self.recovered.append(time.monotonic() - returned)
        if not index:
            # One actor is enough for training, but the other must rejoin too, or it cannot notice the next outage.
            self._wait_for_training(range(len(ROLES)))
        self.faults[f"{kind} {ROLES[index]}"] += 1
        print(f"{kind} {ROLES[index]} (lasting: {lasting}): training again after {self.recovered[-1]:.1f} s")

    def finish(self):
        self.cluster.until_more("env_steps", 2500)
        status = self.cluster.until(lambda status: (status["run"]["eval_return"] or -9) > -0.6, "a good policy")
        self.cluster.client.stop()
        assert [process.wait(30) for process in self.processes] == [0] * len(ROLES)
        rows = stored_rows("state")
        stored = rows["observation/tag"][rows["step"] > 0]
        taken = {int(path.name): path.stat().st_size for path in Path("steps").iterdir()}
        assert all(count <= taken[copy] for copy, count in Counter(stored[:, 0].tolist()).items())
        return {
            "faults": dict(self.faults),
            "noticed_seconds": _spread(self.noticed),
            "recovered_seconds": _spread(self.recovered),
            "steps_taken": sum(taken.values()),
            "steps_lost": sum(taken.values()) - len(stored),
            "steps_duplicated": len(stored) - len(np.unique(stored, axis=0)),
            "final_return": status["run"]["eval_return"],
        }

    def _start(self, index):
        on = self.network.on(index + 1) if self.network else ()
        if index:
            return self.cluster.worker(ROLES[index], "--state-dir", "state", on=on)
        return self.cluster.evolver("toys:Audited-v0", SETTINGS, "--continue", "--host", self.cluster.host, on=on)

    def _wait_for_training(self, indices):
        """Until the run and each of these processes do more work, twice over, so that no backlog passes for it."""

        def work(status):
            own = [entry(status, self.processes[index]).get("counters", {}) for index in indices if index]
            totals = (sum(each.get(name, 0) for name in ("steps", "updates", "sampled_steps")) for each in own)
            return np.array([status["run"]["updates"], status["run"]["env_steps"], *totals])

        status = self.cluster.until(lambda _: True)
        for _ in range(2):
            status = self.cluster.until(lambda now, before=status: (work(now) > work(before)).all(), "training")


def _spread(values):
    return {"median": round(statistics.median(values), 1), "most": round(max(values), 1)} if values else None
