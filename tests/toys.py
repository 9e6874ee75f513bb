"""Tiny environments. Each refuses an illegal action, so every run that uses one also tests the action path."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    length = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.options = 0, options
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        if not self.action_space.contains(action):
            os._exit(2)  # an exception would only cost the episode, and after another status the actor is restarted
        reward = self.reward(action)
        self.t += 1
        self.advance()
        return self.observe(), reward, self.t >= self.length, False, self.info()

    def begin(self):
        self.advance()

    def advance(self):
        pass

    def info(self):
        return {}

    def observe(self):
        return np.zeros(1, np.float32)

    def reward(self, action):
        return 1.0


class Constant(Toy):
    """Reward 1 for ever, cut off after 5 steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, also_terminates=False, discrete=False):
        self.length = 5 if also_terminates else 10**9
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))


class Reach(Toy):
    """Copy the observation, into awkward bounds. The best return is 0, and a random policy's about -4."""

    length = 3
    observation_space = spaces.Box(100, 101, (2,), np.float64)
    action_space = spaces.Box(np.array([0.0, -10, 3]), np.array([5.0, -2, 3]), dtype=np.float64)

    def advance(self):
        self.goal = self.np_random.uniform(0.1, 0.9, 2)

    def observe(self):
        return 100 + self.goal

    def reward(self, action):
        self.miss = np.abs((action[:2] - [0, -10]) / [5, 8] - self.goal).sum()
        return -2 * self.miss

    def info(self):
        return {"is_success": self.miss < 0.2} if self.t else {}


class Slide(Toy):
    """Its action moves it."""

    length = 5
    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Box(-1, 1, (2,))

    def begin(self):
        self.position = self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def observe(self):
        return self.position

    def reward(self, action):
        self.position = self.position + action
        return 0.0


class Tagged(Toy):
    """Observes (actor, episode, t), always in the same array."""

    observation_space = spaces.Box(0, 2**40, (3,), np.int64)
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, actor=None, lengths=(1, 3, 5)):
        self.buffer = np.array([int.from_bytes(os.urandom(4)) if actor is None else actor, -1, 0])
        self.lengths = lengths

    def begin(self):
        self.buffer[1] += 1
        self.length = self.lengths[self.buffer[1] % len(self.lengths)]

    def observe(self):
        self.buffer[2] = self.t
        return self.buffer

    def reward(self, action):
        return self.t / 2 if self.t else 0


class Offsets(Toy):
    length = 2
    observation_space = action_space = spaces.Discrete(2, start=10)

    def advance(self):
        self.shown = int(self.np_random.integers(10, 12))

    def observe(self):
        return self.shown

    def reward(self, action):
        return float(action == self.shown)


class Masked(Toy):
    """Take the best lever that the mask allows, repeat a bit and, if hybrid, aim. The best return is about 1."""

    observation_space = spaces.Dict(
        bit=spaces.MultiBinary(1), nested=spaces.Tuple([spaces.Box(-1, 1, ()), spaces.Discrete(3, start=-1)])
    )

    def __init__(self, hybrid=True):
        self.hybrid = hybrid
        parts = {"levers": spaces.MultiDiscrete([4, 2], start=[5, 0])}
        self.action_space = spaces.Dict(parts | ({"aim": spaces.Box(-2, 2, (1,))} if hybrid else {}))

    def advance(self):
        self.bit, self.goal = self.np_random.integers(2), self.np_random.uniform(-1, 1)
        self.allowed = self.np_random.permutation([1, 1, 0, 0])

    def observe(self):
        return {"bit": np.array([self.bit], np.int8), "nested": (np.array(self.goal, np.float32), -1)}

    def info(self):
        return {"action_mask": {"levers": (self.allowed, np.ones(2)), "aim": None}}

    def reward(self, action):
        lever, bit = action["levers"]
        if not self.allowed[lever - 5]:
            os._exit(2)
        shortfall = (np.flatnonzero(self.allowed).max() - (lever - 5)) / 2 + (bit != self.bit)
        return 1 - shortfall - (abs(action["aim"][0] - self.goal) / 2 if self.hybrid else 0)


class Picture(Toy):
    """Name the quarter that is lit. The best return is 1, and a blind policy's 0.25."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 10}
    action_space = spaces.Discrete(4)

    def __init__(self, shape=(12, 12, 3), length=1, render_mode=None):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)
        self.length, self.render_mode = length, render_mode

    def advance(self):
        self.lit = self.np_random.integers(4)

    def observe(self):
        shape = self.observation_space.shape
        image = self.np_random.integers(0, 60, shape, np.uint8)
        grid = image if shape[0] > shape[2] else image.transpose(1, 2, 0)
        row, column = self.lit // 2 * 6, self.lit % 2 * 6
        grid[row : row + 6, column : column + 6, 0] = 255
        return image

    def reward(self, action):
        return float(action == self.lit)

    def render(self):
        return self.observe()


class Lamp(Picture):
    """The same quarter stays lit all episode. `labelled` also says which, and `hybrid` adds an action to no effect."""

    def __init__(self, labelled=False, hybrid=False):
        super().__init__(length=3)
        self.picture, self.labelled = Picture(), labelled
        if labelled:
            self.observation_space = spaces.Dict(image=self.observation_space, lit=spaces.Discrete(4))
        if hybrid:
            self.action_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (2,))])

    def begin(self):
        self.lit = self.picture.lit = self.np_random.integers(4)
        self.picture.np_random = self.np_random

    def advance(self):
        pass

    def observe(self):
        return {"image": self.picture.observe(), "lit": self.lit} if self.labelled else self.picture.observe()

    def reward(self, action):
        return super().reward(action[0] if isinstance(action, tuple) else action)


class Pointer(Picture):
    """The same with a continuous action."""

    action_space = spaces.Box(0, 3, (1,))

    def reward(self, action):
        return -abs(action[0] - self.lit)


class Recall(Toy):
    """A cue is shown once, and asked for 3 steps later. Whatever sees only the last observation expects exactly 0."""

    length = 4
    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def begin(self):
        self.cue = self.np_random.integers(2)

    def observe(self):
        return np.array([(2 * self.cue - 1) * (self.t == 0), self.t == 3], np.float32)

    def reward(self, action):
        return (1.0 if action == self.cue else -1.0) if self.t == 3 else 0.0


class Faulty(Reach):
    """Misbehaves in a share of its episodes. TOY_FAULT chooses the fault for one process alone."""

    episodes = 0

    def __init__(self, fault=None, chance=1.0):
        self.fault, self.chance = os.environ.get("TOY_FAULT", fault), chance
        if self.fault == "other spaces":
            self.observation_space = spaces.Box(100, 101, (2,))
        print("a simulator's banner")

    def begin(self):
        self.episodes += 1
        self.doomed = self.np_random.random() < self.chance
        super().begin()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        match self.fault if self.doomed and self.t == 2 else None:
            case "raise":
                raise ZeroDivisionError("the simulator broke")
            case "crash":
                os._exit(3)
            case "hang later" if self.episodes > 40:
                print("hanging", flush=True)
                time.sleep(3600)
            case "hang":
                time.sleep(3600)
            case "nan" | "inf" | "1e300":
                observation[1] = float(self.fault)
            case "reward":
                reward = float("nan")
        return observation, reward, *rest


class Audited(Reach):
    """Tags each step (actor, number), and writes its time to that actor's ledger, steps/TOY_ACTOR.

    An `exam` keeps no ledger. It is one long episode with the same goals each time, so its return, which is on the
    scale of an ordinary one, depends on the weights alone.
    """

    observation_space = spaces.Dict(goal=Reach.observation_space, tag=spaces.Box(0, 2**40, (2,), np.int64))
    taken = 0  # by all copies in this process

    def __init__(self, exam=False):
        self.actor, self.number, self.ledger = int(os.environ.get("TOY_ACTOR", "0")), 0, None
        if exam:
            self.length = 60
        else:
            Path("steps").mkdir(exist_ok=True)
            self.ledger = os.open(f"steps/{self.actor}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def begin(self):
        if self.ledger is None:
            self.np_random = np.random.default_rng(0)
        super().begin()

    def observe(self):
        return {"goal": super().observe(), "tag": np.array([self.actor, self.number])}

    def reward(self, action):
        if self.ledger is not None:
            os.write(self.ledger, np.float64(time.monotonic()).tobytes())
            self.number = Audited.taken
            Audited.taken += 1
        return super().reward(action) * Reach.length / self.length


class Unbounded(Toy):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(thrust=spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])))


class Wordy(Toy):
    observation_space = spaces.Dict(inner=spaces.Tuple([spaces.Discrete(2), spaces.Sequence(spaces.Discrete(5))]))
    action_space = spaces.Discrete(2)


gymnasium.register("Constant-v0", Constant, max_episode_steps=5)
for toy in (Reach, Slide, Tagged, Offsets, Masked, Picture, Lamp, Recall, Faulty, Audited, Unbounded, Wordy):
    gymnasium.register(f"{toy.__name__}-v0", toy)
