"""Teachers for the toys, and tasks that need demonstrations or hindsight."""

import gymnasium
import numpy as np
import toys
from gymnasium import spaces

import covey


def reach(observation):
    return np.array([*((observation - 100) * [5, 8] + [0, -10]), 3])


def masked(observation, action_mask):
    levers = np.array([5 + np.flatnonzero(action_mask[:4]).max(), observation["bit"][0]])
    return {"levers": levers, "aim": observation["nested"][0][None]}


def levers(observation, action_mask):
    return {"levers": masked(observation, action_mask)["levers"]}


def picture(image):
    return int(image[::6, ::6, 0].argmax())


class Recall:
    cue = 0

    def act(self, observation):
        self.cue = int(observation[0] > 0) if observation[0] else self.cue
        return self.cue


def shown(toy, episodes=200, out="shown", **kwargs):
    """Records the toy's teacher, and gives the folder."""
    teacher = {"Reach": reach, "Masked": masked, "Picture": picture, "Recall": Recall}[toy]
    teacher = teacher if kwargs.get("hybrid", True) else levers
    return str(covey.record(getattr(toys, toy)(**kwargs), teacher, episodes, out).path.absolute())


class Unpaid(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 0.0


class Walk(gymnasium.Env):
    """Goes along a line to a goal. The reward is 0 there, and otherwise -1, less the fare that is in `info`."""

    observation_space = spaces.Dict({key: spaces.Box(-999, 999, (1,)) for key in ("achieved_goal", "desired_goal")})

    def __init__(self, length=6, continuous=False, farthest=3):
        self.length, self.continuous, self.farthest = length, continuous, farthest
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.place = 0
        self.goal = self.np_random.choice([-1, 1]) * self.np_random.integers(1, self.farthest + 1)
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.place += float(action[0]) if self.continuous else 2 * int(action) - 1
        seen = self.observe()
        info = {"fare": abs(self.place) / 1024, "is_success": abs(self.place - self.goal) < 0.5}
        asked = (seen["achieved_goal"], seen["desired_goal"], info)
        ends = hasattr(self, "compute_terminated") and bool(self.compute_terminated(*asked))
        return seen, float(self.compute_reward(*asked)), ends, self.t >= self.length, info

    def observe(self):
        return {"achieved_goal": np.float32([self.place]), "desired_goal": np.float32([self.goal])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        """It takes one step at a time, as those that users write often do."""
        return (abs(achieved_goal[0] - desired_goal[0]) < 0.5) - 1.0 - info.get("fare", 0)


class Arrive(Walk):
    """Terminates at the goal, and takes many steps at once."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.abs(achieved_goal - desired_goal)[..., 0] < 0.5
