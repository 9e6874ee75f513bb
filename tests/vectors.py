"""One small task in many forms: as ordinary copies, in Gymnasium's batches, and as vector environments of its own."""

import os
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

MODES = {"next_step": "NextStep", "same_step": "SameStep", "disabled": "Disabled"}
LIMIT = 6


class Trail(gymnasium.Env):
    """Its observation says which copy, episode and step it is, and lies in a buffer that is used again."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, nested=False, mask=None, render_mode=None):
        self.render_mode = render_mode
        self.nested = nested
        self.mask = mask
        self.buffer = np.zeros(4, np.float32)
        box = spaces.Box(-np.inf, np.inf, (4,))
        pair = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 9, (1,))])
        parts = {"place": box, "pair": pair} | ({"action_mask": spaces.MultiBinary(3)} if mask == "observation" else {})
        self.observation_space = spaces.Dict(parts) if nested else box
        push = spaces.Box(-2, 4, (2,))
        self.action_space = spaces.Dict({"turn": spaces.Discrete(3), "push": push}) if nested else spaces.Discrete(3)
        if mask == "method":
            self.action_masks = self.legal

    def legal(self):
        return np.arange(3) != int(self.buffer[1] + self.buffer[2]) % 3

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.buffer[:2] = seed % 1009, -1
        self.buffer[1:] = self.buffer[1] + 1, 0, (options or {}).get("start", 0)
        return self.observe({"cost": 100.0})

    def step(self, action):
        turn = int(action["turn"] if self.nested else action)
        assert not self.mask or self.legal()[turn]
        self.buffer[2:] += 1, turn + (action["push"].sum() if self.nested else 0)
        copy, episode, steps, total = self.buffer
        terminated = bool(steps >= 1 + (copy + 3 * episode) % 9)
        info = {"cost": float(turn), "deep": {"steps": int(steps)}}
        if terminated:
            info["is_success"] = total > steps
        observation, info = self.observe(info)
        return observation, float(total), terminated, False, info

    def observe(self, info):
        if self.mask == "info":
            info["action_mask"] = self.legal()
        if not self.nested:
            return self.buffer, info
        observation = {"place": self.buffer, "pair": (int(self.buffer[2]) % 3, self.buffer[2:3])}
        return observation | ({"action_mask": self.legal().astype(np.int8)} if self.mask == "observation" else {}), info

    def render(self):
        return np.full((8, 8, 3), 10 * self.buffer[2], np.uint8)


def single(limit=LIMIT, **kwargs):
    return gymnasium.wrappers.TimeLimit(Trail(**kwargs), limit)


def batch(num_envs, mode="next_step", in_processes=False, **kwargs):
    kind = partial(AsyncVectorEnv, context="spawn") if in_processes else SyncVectorEnv
    mode = {} if mode == "next_step" else {"autoreset_mode": MODES[mode]}
    return kind([partial(single, **kwargs)] * num_envs, copy=False, **mode)


def three():
    return batch(3)


def normalized(num_envs):
    wrappers = gymnasium.wrappers.vector
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(batch(num_envs)))


class Trails(VectorEnv):
    """The flat task with arrays alone, all used again. Copy i plays as a Trail with the seed i does."""

    def __init__(self, num_envs, mode="next_step", declares=True, gives_final=True, fault=None, limit=LIMIT):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": MODES[mode]} if declares else {}
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (4,))
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.single_action_space = spaces.Discrete(3)
        self.mode = mode
        self.gives_final = gives_final
        self.fault = fault
        self.limit = limit
        self.state = np.zeros((num_envs, 4), np.float32)
        self.final = self.state.copy()
        self.reward = np.zeros(num_envs)
        self.done = np.zeros(num_envs, bool)

    def reset(self, seed=None, options=None):
        chosen = (options or {}).get("reset_mask")
        if chosen is None:
            self.state[:, 0] = np.arange(self.num_envs)
            self.state[:, 1] = -1
        self.restart(slice(None) if chosen is None else chosen)
        return self.state, {}

    def restart(self, rows):
        self.state[rows, 1] += 1
        self.state[rows, 2:] = 0
        self.done[rows] = False

    def step(self, actions):
        assert self.mode == "next_step" or not self.done.any()
        self.state[:, 2] += 1
        self.state[:, 3] += actions
        self.restart(self.done.copy())
        copy, episode, steps, total = self.state.T
        self.reward[:] = total
        terminated = steps >= 1 + (copy + 3 * episode) % 9
        truncated = steps >= self.limit
        self.done[:] = terminated | truncated
        if self.fault and (episode[-1], steps[-1]) == (2, 1):
            self.misbehave()
        info = {}
        if self.mode == "same_step":
            self.final[:] = self.state
            info = {"final_obs": self.final} if self.gives_final else {}
            self.restart(self.done.copy())
        return self.state, self.reward[: -1 if self.fault == "short" else None], terminated, truncated, info

    def misbehave(self):
        if self.fault == "raise":
            raise RuntimeError("the solver diverged")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "nan":
            self.state[-1, 3] = np.nan


class Tensors(gymnasium.Env):
    """As in Isaac Lab: an Env that has a VectorEnv's attributes, takes and gives tensors, and resets within a step."""

    is_vector_env = True

    def __init__(self, num_envs, gives_final=True, device="cpu"):
        import torch

        self.torch = torch
        self.device = torch.zeros(0, device=device).device
        self.inner = Trails(num_envs, "same_step", gives_final=gives_final)
        self.num_envs = num_envs
        self.single_observation_space = spaces.Dict({"policy": self.inner.single_observation_space})
        self.single_action_space = self.inner.single_action_space

    def tensor(self, array):
        return self.torch.as_tensor(array, device=self.device)

    def reset(self, seed=None, options=None):
        return {"policy": self.tensor(self.inner.reset()[0])}, {}

    def step(self, actions):
        assert actions.device == self.device
        state, *numbers, info = self.inner.step(actions.cpu().numpy())
        info = {key: {"policy": self.tensor(value)} for key, value in info.items()}
        info["log"] = {"speed": self.tensor(2.5)}
        return {"policy": self.tensor(state).clone().requires_grad_()}, *map(self.tensor, numbers), info


class Numbered(Trail):
    """Ordinary copies that play as the rows of Trails do."""

    made = 0

    def __init__(self):
        super().__init__()
        self.number = Numbered.made
        Numbered.made += 1

    def reset(self, seed=None, options=None):
        return super().reset(None if seed is None else self.number)


class Process(Trail):
    """Says which process steps it."""

    def step(self, action):
        *result, info = super().step(action)
        return *result, info | {"process": os.getpid()}


def twin(num_envs, max_episode_steps=None, nested=False, mask=None):
    return batch(num_envs, limit=max_episode_steps, nested=nested)


def terse_twin(num_envs, max_episode_steps):
    return Trails(num_envs, limit=max_episode_steps)


def other_default(num_envs, max_episode_steps, nested=True):
    return batch(num_envs, nested=nested)


for name, entry in {"Twin": twin, "Terse": terse_twin, "Other": other_default, "Broken": "vectors:missing"}.items():
    gymnasium.register(f"{name}-v0", "vectors:Trail", vector_entry_point=entry, max_episode_steps=LIMIT)
gymnasium.register("OnlyVector-v0", vector_entry_point=twin, max_episode_steps=LIMIT)
