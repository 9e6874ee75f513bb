"""Native vector environments, behind the interface that Stable-Baselines3 wants."""

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


class Native(VecEnv):
    """Adapts a Gymnasium vector environment that resets in the same step. Python runs only for the copies that end."""

    def __init__(self, vector):
        self.vector = vector
        super().__init__(vector.num_envs, vector.single_observation_space, vector.single_action_space)
        self._no_infos = [{}] * self.num_envs
        self._returns = np.zeros(self.num_envs)

    def reset(self):
        observations, _ = self.vector.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions):
        self._actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, info = self.step_vector(self._actions)
        ended = terminated | truncated
        self._returns += rewards
        infos = self._no_infos.copy()
        for copy in np.flatnonzero(ended).tolist():
            infos[copy] = {"episode": {"r": self._returns[copy], "l": 0}}
            if not terminated[copy]:
                infos[copy] |= {"TimeLimit.truncated": True, "terminal_observation": info["final_obs"][copy]}
        self._returns[ended] = 0
        return observations, rewards.astype(np.float32), ended, infos

    def step_vector(self, actions):
        return self.vector.step(actions)

    def close(self):
        self.vector.close()

    def get_attr(self, attr_name, indices=None):
        return [getattr(self.vector, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name, value, indices=None):
        raise NotImplementedError("a native vector environment has no separate copies")

    def env_method(self, method_name, *method_args, indices=None, **method_kwargs):
        raise NotImplementedError("a native vector environment has no separate copies")

    def env_is_wrapped(self, wrapper_class, indices=None):
        return [False for _ in self._get_indices(indices)]


class NativeCartPole(Native):
    """Gymnasium's vector CartPole resets one step late, which SB3 cannot skip. So this resets its ended copies."""

    def __init__(self, env, copies):
        super().__init__(gymnasium.make_vec(env["id"], copies, "vector_entry_point", **env["kwargs"]))

    def step_vector(self, actions):
        last, rewards, terminated, truncated, _ = self.vector.step(actions)
        carts = self.vector.unwrapped
        ended = np.flatnonzero(carts.prev_done)
        carts.state[:, ended] = carts.np_random.uniform(carts.low, carts.high, (4, len(ended)))
        carts.steps[ended] = 0
        carts.prev_done[ended] = False
        return carts.state.T.astype(np.float32), rewards, terminated, truncated, {"final_obs": last}


def atari_vector(env, copies, **changes):
    """Makes ALE's own vector environment, with the job's preprocessing."""
    import ale_py

    gymnasium.register_envs(ale_py)
    kwargs = env["kwargs"] | {"autoreset_mode": "SameStep"} | changes
    return gymnasium.make_vec(env["id"], copies, "vector_entry_point", **kwargs)


def play_whole_games(env, games, seed, act):
    """Returns the mean unclipped score of one whole Atari game on each of `games` copies."""
    vector = atari_vector(env, games, reward_clipping=False, episodic_life=False)
    observations, _ = vector.reset(seed=seed)
    scores = np.zeros(games)
    playing = np.ones(games, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = vector.step(act(observations))
        scores += rewards * playing
        playing &= ~(terminated | truncated)
    vector.close()
    return float(scores.mean())
