"""The exact judges of board games, and a game with cycles. No policy trains against the judges."""

from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv, make

from covey import Policy

_COLUMNS = 7
_ROWS = 6
_STRIDE = _ROWS + 1  # a bit for each square of a column, and a spare one that keeps lines from wrapping round


def tictactoe_losses(policy: Policy) -> int:
    """Counts the games that a policy loses from either seat, among all that an opponent can play against it."""
    env = make("aec", "classic/tictactoe-v3")

    def losses(seat: str, moves: list[int]) -> int:
        env.reset()
        for move in moves:
            env.step(move)
        if any(env.terminations.values()):
            return int(env.rewards[seat] < 0)
        observation = env.observe(env.agent_selection)
        choices = (
            [policy.act(observation)] if env.agent_selection == seat else np.flatnonzero(observation["action_mask"])
        )
        return sum(losses(seat, [*moves, int(move)]) for move in choices)

    return sum(losses(seat, []) for seat in env.possible_agents)


def minimax(observation: dict[str, np.ndarray], rng: np.random.Generator, depth: int) -> int:
    """Plays Connect Four by looking `depth` moves ahead, for wins and losses only. It breaks ties at random."""
    rows, columns, planes = np.nonzero(observation["observation"])
    bits = [1 << int(column * _STRIDE + _ROWS - 1 - row) for row, column in zip(rows, columns, strict=True)]
    own, other = (sum(bit for bit, plane in zip(bits, planes, strict=True) if plane == side) for side in (0, 1))
    values = _move_values(own, other, depth)
    return int(rng.choice([column for column, value in values.items() if value == max(values.values())]))


def _move_values(own: int, other: int, depth: int) -> dict[int, int]:
    """A sooner win counts for more."""
    values = {}
    for column in range(_COLUMNS):
        bottom = 1 << column * _STRIDE
        if square := ((own | other) + bottom) & bottom * (2**_ROWS - 1):
            if _has_four(own | square):
                values[column] = depth
            else:
                values[column] = (
                    -max(_move_values(other, own | square, depth - 1).values(), default=0) if depth > 1 else 0
                )
    return values


def _has_four(board: int) -> bool:
    for shift in (1, _STRIDE - 1, _STRIDE, _STRIDE + 1):
        pairs = board & board >> shift
        if pairs & pairs >> 2 * shift:
            return True
    return False


class Blotto(ParallelEnv):  # type: ignore[misc]
    """Colonel Blotto: each side shares ten soldiers out over three fields, and wins by taking more of the fields.

    Every way of sharing them out loses to some other, so a player who only answers the latest goes round in circles.
    """

    PLANS = np.array([plan for plan in product(range(11), repeat=3) if sum(plan) == 10])
    PAYOFFS = np.sign(np.sign(PLANS[:, None] - PLANS).sum(2))
    SIGHT = np.ones(1, np.float32)

    def __init__(self) -> None:
        self.metadata = {"name": "blotto"}
        self.possible_agents = ["colonel_0", "colonel_1"]
        self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Box(0, 1, (1,)))
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(len(self.PLANS)))

    def observation_space(self, agent: str) -> Any:
        """Neither side sees anything."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        """An action is the number of a plan."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        """Begins a battle."""
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, self.SIGHT), {}

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        """Fights it."""
        first, second = agents = self.possible_agents
        payoff = self.PAYOFFS[actions[first], actions[second]]
        self.agents = []
        return dict.fromkeys(agents, self.SIGHT), {first: payoff, second: -payoff}, dict.fromkeys(agents, True), {}, {}
