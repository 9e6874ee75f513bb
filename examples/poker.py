"""OpenSpiel's poker games for PettingZoo, and a policy's exact exploitability. Run: pip install open-spiel

To judge a run: python examples/poker.py runs/kuhn
"""

import sys
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import AECEnv


class Poker(AECEnv):  # type: ignore[misc]
    """One hand. A player sees its own cards and all the bets so far, and its reward is the chips that it wins."""

    def __init__(self, game: str = "kuhn_poker") -> None:
        self.metadata = {"name": game}
        self._game = pyspiel.load_game(game)
        self.possible_agents = [f"player_{number}" for number in range(self._game.num_players())]
        self._actions = spaces.Discrete(self._game.num_distinct_actions())
        self._observations = spaces.Dict(
            observation=spaces.Box(0, 1, (self._game.information_state_tensor_size(),), np.float32),
            action_mask=spaces.Box(0, 1, (self._game.num_distinct_actions(),), np.int8),
        )
        self._random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        """All players have the same."""
        return self._observations

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """All players have the same."""
        return self._actions

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Deals a new hand."""
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._state = self._game.new_initial_state()
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self._deal()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        """Shows what this player knows."""
        return observe(self._state, self.possible_agents.index(agent))

    def step(self, action: int | None) -> None:
        """Makes a bet, and deals any card that is then due."""
        if action is None:  # the last turn of a player whose hand is over
            self._was_dead_step(action)
            return
        self._state.apply_action(action)
        self._deal()

    def _deal(self) -> None:
        state = self._state
        while state.is_chance_node():
            cards = state.legal_actions()  # which are equally likely
            state.apply_action(cards[self._random.integers(len(cards))])
        if state.is_terminal():
            self.rewards = dict(zip(self.agents, state.returns(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        else:
            self.agent_selection = self.possible_agents[state.current_player()]


def observe(state: Any, player: int) -> dict[str, np.ndarray]:
    """Gives a player's observation of one of OpenSpiel's states."""
    mask = np.zeros(state.num_distinct_actions(), np.int8)
    mask[state.legal_actions(player)] = 1
    return {"observation": np.array(state.information_state_tensor(player), np.float32), "action_mask": mask}


def exploitability(run: str, checkpoint: str = "best") -> float:
    """Gives the chips a hand that a best response wins from a run's policy, averaged over the seats."""
    from open_spiel.python.algorithms import exploitability as exact
    from open_spiel.python.policy import TabularPolicy

    import covey

    policy = covey.load_policy(run, checkpoint)
    game = pyspiel.load_game(getattr(policy.config.env, "kwargs", {}).get("game", "kuhn_poker"))
    table = TabularPolicy(game)
    observations = [observe(state, state.current_player()) for state in table.states]
    table.action_probability_array[:] = policy.probabilities_batch(observations)
    return float(exact.exploitability(game, table))


if __name__ == "__main__":
    print(f"exploitability {exploitability(*sys.argv[1:3]):.4f}")
