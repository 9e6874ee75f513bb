"""Times and scores a peer's training, and writes its curve in the form that `benchmarks.jobs` reads."""

import json
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import gymnasium
import numpy as np
import torch


class Judge:
    """Keeps a peer's clock, which stands still while its policy is evaluated.

    `play(episodes)` returns the mean return of fresh episodes. `paused()` holds the peer's other processes.
    """

    def __init__(self, job, play, paused=nullcontext):
        self._job = job
        self._play = play
        self._paused = paused
        self._uncounted = 0.0
        self._first_step = None
        self._due = job["every_steps"]

    def start(self):
        """Notes that the first step is about to be taken."""
        self._first_step = self._seconds()

    def goes_on_after(self, steps, train_return=None):
        """Takes the steps trained on so far, after a round's updates. Says whether another round should follow."""
        job = self._job
        seconds = self._seconds()
        point = {"seconds": seconds, "training_seconds": seconds - self._first_step, "steps": steps}
        self._append(point | {"kind": "progress", "score": train_return})
        if job["target"] is not None and steps >= self._due:
            self._due = steps + job["every_steps"]
            with self._clock_stopped():
                if self._solves(point):
                    return False
        if point["training_seconds"] < job["training_seconds"] and steps < job["most_steps"]:
            return True
        if job["final_episodes"]:
            with self._clock_stopped():
                self._scores(point, "final", job["final_episodes"])
        return False

    def _solves(self, point):
        job = self._job
        if self._scores(point, "evaluation", job["episodes"]) < job["target"]:
            return False
        score = self._scores(point, "confirmation", job["confirm_episodes"])
        if score >= job["target"]:
            self._append(point | {"kind": "solved", "score": score})
        return score >= job["target"]

    def _scores(self, point, kind, episodes):
        return self._append(point | {"kind": kind, "score": self._play(episodes)})["score"]

    def _append(self, point):
        with Path(self._job["curve"]).open("a", encoding="utf-8") as curve:
            print(json.dumps(point), file=curve)
        return point

    def _seconds(self):
        return time.time() - self._job["started"] - self._uncounted

    @contextmanager
    def _clock_stopped(self):
        with self._paused():
            stopped = time.time()
            yield
            self._uncounted += time.time() - stopped


def speed_up_torch():
    """Gives a peer two savings that Covey's learner has. Call it before torch starts its threads."""
    torch.set_flush_denormal(True)
    torch.distributions.Distribution.set_default_validate_args(False)


def make_env(env):
    """Makes one copy of the job's environment."""
    if "MinAtar" in env["id"] and env["id"] not in gymnasium.registry:
        from minatar.gym import register_envs

        register_envs()
    return gymnasium.make(env["id"], max_episode_steps=env["max_steps"], **env["kwargs"])


def player(job, act):
    """Returns a `play` for the judge, in which `act` maps a batch of observations to their greedy actions."""
    seeds = np.random.default_rng(10_000 + job["seed"])

    def play(episodes):
        copies = [make_env(job["env"]) for _ in range(episodes)]
        playing = {copy: copy.reset(seed=int(seeds.integers(2**31)))[0] for copy in copies}
        total = 0.0
        for _ in range(job["evaluation_max_steps"]):
            actions = act(np.stack(list(playing.values())))
            for copy, action in zip(list(playing), actions, strict=True):
                playing[copy], reward, terminated, truncated, _ = copy.step(int(action))
                total += float(reward)
                if terminated or truncated:
                    del playing[copy]
            if not playing:
                break
        return total / episodes

    return play
