"""The wrappers that Gymnasium lacks, and a walk through a stack of them."""

import inspect
from typing import Any, SupportsFloat

import gymnasium

from actor.environments.gymnasium.checks import checked_flag, checked_reward

Env = gymnasium.Env[Any, Any]

_ALWAYS_THERE = ("TimeLimit", "OrderEnforcing")


def layers(env: Any) -> list[Any]:
    """Lists an environment's wrappers, the outermost first, and then the environment itself."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        found.append(found[-1].env)
    return found


def name_method(env: Env, method: str) -> str:
    """Names the environment's `reset` or `step`, with its file and line, and any wrappers that its values pass."""
    kind = type(layers(env)[-1])
    name = f"{kind.__name__}.{method}()"
    if code := getattr(inspect.unwrap(getattr(kind, method)), "__code__", None):
        name += f" ({code.co_filename}, line {code.co_firstlineno})"
    others = [type(layer) for layer in layers(env)[:-1] if not type(layer).__module__.startswith("actor.")]
    wrappers = [each.__name__ for each in reversed(others) if each.__name__ not in _ALWAYS_THERE]
    return f"{name}, under {', '.join(wrappers)}" if wrappers else name


class RepeatAction(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes each action several times, and sums the rewards."""

    def __init__(self, env: Env, times: int) -> None:
        super().__init__(env)
        self._times = times

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Repeats the action, and stops early if the episode ends."""
        total = 0.0
        for _ in range(self._times):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += checked_reward(reward)
            if checked_flag("terminated", terminated) or checked_flag("truncated", truncated):
                break
        return observation, total, terminated, truncated, info


class KeepObservations(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Hides all but some entries of a vector observation."""

    def __init__(self, env: Env, indices: list[int]) -> None:
        super().__init__(env)
        whole: Any = env.observation_space
        self._indices = indices
        self.observation_space = gymnasium.spaces.Box(whole.low[indices], whole.high[indices], dtype=whole.dtype)

    def observation(self, observation: Any) -> Any:
        """Returns the entries that are kept."""
        return observation[self._indices]
