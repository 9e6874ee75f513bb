"""Environments written in the ways that people write them. None is registered, so each is named by its class.

Most are one task. A light is on the left or the right, and each of 10 steps pays 1 for naming its side. So random play
scores 5, and a policy has learned if it scores 9.
"""

import argparse
import os
import random
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

STEPS = 10
LEARNED = 9


class Side(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.options = 0, options or {}
        self.move_light()
        return self.observe(), self.info()

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        self.move_light()
        return self.observe(), reward, self.t >= STEPS, False, self.info()

    def move_light(self):
        self.side = int(self.np_random.integers(2))
        self.light = (2 * self.side - 1) * self.np_random.uniform(0.3, 1)

    def observe(self):
        return np.array([self.light, self.t / STEPS], np.float32)

    def pay(self, action):
        return float(action == self.side)

    def info(self):
        return {}


class Wages(Side):
    """Pays `wage` for a right answer, but `first_wage` in its first `first_steps` steps."""

    def __init__(self, wage=1.0, first_wage=0.0, first_steps=0, continuous=False):
        self.wage, self.first_wage, self.first_steps, self.continuous = wage, first_wage, first_steps, continuous
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))

    def pay(self, action):
        self.first_steps -= 1
        share = 1 - abs(action[0] - (self.side - 0.5)) if self.continuous else super().pay(action)
        return share * (self.first_wage if self.first_steps >= 0 else self.wage)


class Gives(Side):
    """At step `at`, it replaces one of the five values with a Python expression's."""

    def __init__(self, what="observation", value="None", at=3, dtype="float32"):
        self.place, self.value, self.at = (
            ("observation", "reward", "terminated", "truncated", "info").index(what),
            value,
            at,
        )
        self.observation_space = spaces.Box(0, 1, (2,), dtype)

    def observe(self):
        return np.array([self.side, 1], self.observation_space.dtype)

    def step(self, action):
        result = list(super().step(action))
        if self.t == self.at:
            result[self.place] = eval(self.value)
        return tuple(result)


class BareReset(Side):
    """Its observation has two values, which would unpack as a pair."""

    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0]


class PlainReset(Side):
    def reset(self):
        return super().reset()


class OldStep(Side):
    def step(self, action):
        observation, reward, terminated, _, info = super().step(action)
        return observation, reward, terminated, info


class NoStep(Side):
    def step(self, action):
        return super().step(action) if self.t < 5 else None


class NoInfo(Side):
    def info(self):
        return None


class Grid(Side):
    """The light is one cell of a grid, in the top or the bottom row. The other cells hold `floor`."""

    def __init__(self, shape=(6, 6, 1), dtype="uint8", high=255, floor=1, lit=2):
        self.observation_space = spaces.Box(0, high, tuple(shape), dtype)
        self.floor, self.lit = floor, lit

    def observe(self):
        grid = np.full(self.observation_space.shape, self.floor, self.observation_space.dtype)
        grid[-self.side, self.np_random.integers(grid.shape[1]), ...].flat[0] = self.lit
        return grid


class Ledger(Side):
    """Shops x fields x days. One field is a rate of a few thousandths, and the others are in the thousands."""

    observation_space = spaces.Box(-1e4, 1e4, (6, 5, 2))

    def observe(self):
        table = self.np_random.uniform(4000, 6000, (6, 5, 2)).astype(np.float32)
        table[:, 0] = self.light / 500
        return table


class Gauges(Side):
    """It starts with whole numbers, as a grid of codes would."""

    observation_space = spaces.Box(-np.inf, np.inf, (4, 3))

    def __init__(self, whole_steps=1):
        self.whole_steps = whole_steps

    def observe(self):
        self.whole_steps -= self.t > 0
        return np.full((4, 3), 1 if self.whole_steps > 0 else self.light, np.float32)


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 3 - action


class Labelled(Side):
    observation_space = spaces.Dict(light=Side.observation_space, goal=spaces.Text(20), noise=spaces.Box(0, 1, (3,)))

    def observe(self):
        return {"light": super().observe(), "goal": "name the side", "noise": np.zeros(3, np.float32)}


class Doors(Side):
    """Two of four doors are open, and only the mask says which."""

    action_space = spaces.Discrete(4)

    def move_light(self):
        super().move_light()
        self.open = np.arange(4) // 2 == self.np_random.integers(2)

    def pay(self, action):
        if not self.open[action]:
            raise ValueError("that door is shut")
        return super().pay(action % 2)


class DoorsInInfo(Doors):
    def info(self):
        return {"action_mask": self.open}


class DoorsByMethod(Doors):
    def action_masks(self):
        return self.open.tolist()


class DoorsByProperty(Doors):
    action_masks = property(lambda self: self.open)


class DoorsAtFirst(Doors):
    def info(self):
        return {} if self.t else {"action_mask": self.open}

    def pay(self, action):
        return 0


class DoorsInObservation(Doors):
    observation_space = spaces.Dict(light=Side.observation_space, action_mask=spaces.MultiBinary(4))

    def observe(self):
        return {"light": super().observe(), "action_mask": self.open.astype(np.int8)}


class Pressure(Side):
    """The light stays for a whole episode, and reads about 1,000."""

    observation_space = spaces.Box(0, 2000, (1,))

    def move_light(self):
        if not self.t:
            super().move_light()

    def observe(self):
        return np.array([1000 + 100 * self.light], np.float32)


def normalized_and_clipped():
    """Gives a function that makes the environment, with the wrappers that single-file PPO scripts use."""

    def make():
        env = wrappers.NormalizeObservation(Pressure())
        env = wrappers.TransformObservation(env, lambda each: np.clip(each, -10, 10), env.observation_space)
        return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda each: np.clip(each, -0.7, 0.7))

    return make


class OwnNormalizer(gymnasium.ObservationWrapper):
    def __init__(self, env, moving=True):
        super().__init__(env)
        self.mean, self.std, self.rate = np.full(1, 900.0), 100.0, 0.01 * moving

    def observation(self, observation):
        self.mean = self.mean + self.rate * (observation - self.mean)
        return (observation - self.mean) / self.std


class RunningRange(gymnasium.ObservationWrapper):
    low, high = np.inf, -np.inf

    def observation(self, observation):
        self.low, self.high = np.minimum(self.low, observation), np.maximum(self.high, observation)
        return (observation - self.low) / (self.high - self.low + 1e-8)


class Smoothed(gymnasium.ObservationWrapper):
    """It holds a moving mean and a spread, but normalises nothing."""

    mean, std = 0.0, 1.0

    def observation(self, observation):
        self.mean = 0.1 * self.mean + 0.9 * observation
        return self.mean


class OwnClip(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation.clip(-5, 5)


class Clock(Side):
    """The light is in the last digits of a timestamp."""

    observation_space = spaces.Box(0, 2e9, (1,), np.float64)

    def observe(self):
        return np.array([1.7e9 + self.light])


class Consumes(Side):
    """It takes entries out of what it is given."""

    def __init__(self, rules):
        self.wage = rules.pop("wage")

    def reset(self, *, seed=None, options=None):
        self.bonus = options.pop("bonus", 0)
        return super().reset(seed=seed)

    def pay(self, action):
        return self.wage + self.bonus


class Configured(Side):
    def __init__(self, config):
        self.wage = config["wage"]

    def pay(self, action):
        return self.wage


class ReadsArguments(Side):
    def __init__(self):
        parser = argparse.ArgumentParser()
        parser.add_argument("--speed", default=1)
        parser.parse_args()


class Quits(Side):
    def __init__(self, abruptly=False):
        self.steps, self.leave = 0, os._exit if abruptly else sys.exit

    def step(self, action):
        self.steps += 1
        return self.leave(0) if self.steps > 30 else super().step(action)


class Dice(Side):
    """Draws from the global generators, in its constructor too, and from its action space."""

    def __init__(self):
        self.bonus = random.random()
        self.action_space = spaces.Discrete(2)

    def pay(self, action):
        return self.bonus + random.random() + np.random.random() + self.action_space.sample()


class Robot(Side):
    """Only one can exist. It writes a line to robot.log for all that is done with it, with its reset's `use`."""

    def __init__(self):
        os.close(os.open("robot.lock", os.O_CREAT | os.O_EXCL))
        self.log = Path("robot.log").open("a", buffering=1)  # noqa: SIM115
        print("made", file=self.log)

    def reset(self, *, seed=None, options=None):
        print("reset", (options or {}).get("use"), getattr(self, "t", 0), file=self.log)
        return super().reset(seed=seed, options=options)

    def close(self):
        Path("robot.lock").unlink()


class SharedWorld(gymnasium.Env):
    observation_space, action_space, world = Side.observation_space, Side.action_space, Side()

    def reset(self, *, seed=None, options=None):
        return self.world.reset(seed=seed)

    def step(self, action):
        return self.world.step(action)


class SlowAndEndless(Side):
    def step(self, action):
        time.sleep(0.02)
        self.t = 0
        return super().step(action)


class Shop(Side):
    """Each step costs `t * price`. The last info says what was played, and more."""

    def __init__(self, price=1.0, extra_names=0):
        self.price, self.extra_names = price, extra_names

    def pay(self, action):
        return super().pay(action) * self.price

    def info(self):
        info = {"cost": self.t * self.price, "stock": {"left": np.array([STEPS - self.t])}, "name": "corner shop"}
        if self.t == STEPS:
            info |= {"price": self.price, "wind": self.options.get("wind", 0), "is_success": np.True_, "path": [1, 2]}
        return info | {f"extra{number}": number for number in range(self.extra_names)}
