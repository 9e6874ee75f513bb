"""Steps PettingZoo's two forms in the same way, and gives what their agents see as it comes."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from actor.environments.recovery import BadValueError
from common.data.chunks import RUNNING, TERMINATED, TRUNCATED


class Seen(NamedTuple):
    """What one agent is told."""

    agent: Hashable
    observation: Any
    reward: float
    ending: int
    info: Mapping[str, Any]


class Parallel:
    """Plays a ParallelEnv. A step gives the agents that have ended, and then all that are in play."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_over = False
        self._steps_left: float = 0
        self._latest: dict[Hashable, Any] = {}  # the observation of each agent in play

    def begin(self, step_limit: int | None, **arguments: Any) -> list[Seen]:
        """Resets the environment with these arguments."""
        result = self.env.reset(**arguments)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise BadValueError("reset() of a ParallelEnv must return (observations, infos)")
        self._steps_left = step_limit or float("inf")
        self._latest = {}
        return self._seen(result[0], {}, {}, {}, result[1])

    def step(self, actions: Mapping[Hashable, Any]) -> list[Seen]:
        """Gives all agents in play their actions."""
        self._steps_left -= 1
        return self._seen(*self.env.step(actions))

    def observe(self, agent: Hashable) -> Any:
        """Gives an agent's latest observation, or None if it is not in play."""
        return self._latest.get(agent)

    def _seen(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> list[Seen]:
        in_play = dict.fromkeys(self.env.agents)
        ended: list[Seen] = []
        deciding: list[Seen] = []
        for agent in self._latest | in_play:
            ending = _ending(terminations.get(agent), truncations.get(agent) or self._steps_left <= 0)
            if agent not in in_play and not ending:
                ending = TERMINATED
            if ending and agent not in self._latest:
                continue  # it ended earlier, and is still listed
            observation = observations.get(agent)
            if observation is None:
                if not ending:
                    raise BadValueError(f"{agent} is among the agents, but has no observation")
                observation = self._latest[agent]
            seen = Seen(agent, observation, float(rewards.get(agent, 0)), ending, (infos or {}).get(agent) or {})
            (ended if ending else deciding).append(seen)
        self._latest = {each.agent: each.observation for each in deciding}
        self.is_over = not deciding
        return ended + deciding


class InTurns:
    """Plays an AECEnv. A step gives the agents that have ended, and then the one whose turn it is.

    An agent's reward is all that it has earned since its last turn, so its step lasts until its next.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_over = False
        self._step_limit: int | None = None
        self._turns: Counter[Hashable] = Counter()

    def begin(self, step_limit: int | None, **arguments: Any) -> list[Seen]:
        """Resets the environment with these arguments."""
        self.env.reset(**arguments)
        self._step_limit = step_limit
        self._turns.clear()
        self.is_over = False
        return self._until_a_decision()

    def step(self, actions: Mapping[Hashable, Any]) -> list[Seen]:
        """Gives the agent whose turn it is its action."""
        ((agent, action),) = actions.items()
        self._turns[agent] += 1
        self.env.step(action)
        return self._until_a_decision()

    def observe(self, agent: Hashable) -> Any:
        """Gives an agent's observation as it is now, or None if it is not in play."""
        return self.env.observe(agent) if agent in self.env.agents else None

    def _until_a_decision(self) -> list[Seen]:
        env = self.env
        seen: list[Seen] = []
        while env.agents:
            agent = env.agent_selection
            observation, reward, terminated, truncated, info = env.last()
            ending = _ending(terminated, truncated)
            if not ending and self._turns[agent] == self._step_limit:
                seen += self._truncate_all()
                break
            if ending and any(each.agent == agent for each in seen):
                raise BadValueError(f"{agent} has ended, but step(None) does not remove it; call _was_dead_step there")
            seen.append(Seen(agent, observation, float(reward), ending, info or {}))
            if not ending:
                return seen
            self._turns.pop(agent, None)
            if self._is_last_ending():
                seen += [self._last_seen(other) for other in env.agents if other != agent]
                break
            env.step(None)
        self.is_over = True
        return seen

    def _is_last_ending(self) -> bool:
        """Once all have ended, their rewards are final. Leaving them in place keeps the last position for a video."""
        env = self.env
        return all(env.terminations[agent] or env.truncations[agent] for agent in env.agents)

    def _truncate_all(self) -> list[Seen]:
        return [self._last_seen(agent) for agent in self.env.agents]

    def _last_seen(self, agent: Hashable) -> Seen:
        env = self.env
        ending = _ending(env.terminations[agent], truncated=True)
        return Seen(agent, env.observe(agent), float(env._cumulative_rewards[agent]), ending, env.infos[agent] or {})


def _ending(terminated: Any, truncated: Any) -> int:
    if terminated:
        return TERMINATED
    return TRUNCATED if truncated else RUNNING
