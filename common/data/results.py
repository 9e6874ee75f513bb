"""The results of matches between two players."""

import math

from pydantic import BaseModel

from common.v1 import evolver_pb2 as pb

_SMALLEST_MARGIN = 1e-6  # anything less is the rounding of equal returns


class Results(BaseModel):
    """How one player did against another. A match's margin is its team's mean return less that of the other agents.

    The counts are fractions once old results have faded.
    """

    wins: float = 0
    draws: float = 0
    losses: float = 0
    won_by: float = 0
    """The sum of the margins of its wins."""
    lost_by: float = 0
    """The sum of the margins of its losses, as a positive number."""

    @classmethod
    def of(cls, message: pb.Results) -> "Results":
        """Reads them from their protobuf message."""
        return cls(**{name: getattr(message, name) for name in cls.model_fields})

    def to_message(self, opponent: str) -> pb.Results:
        """Returns them as a protobuf message."""
        counts = {name: round(getattr(self, name)) for name in ("wins", "draws", "losses")}
        return pb.Results(opponent=opponent, won_by=self.won_by, lost_by=self.lost_by, **counts)

    @property
    def matches(self) -> float:
        """How many matches were played."""
        return self.wins + self.draws + self.losses

    @property
    def points(self) -> float:
        """One for each win and a half for each draw, where each win and loss counts in proportion to its margin.

        If all margins are equal, that is the usual count. In poker, a player who wins many small pots but loses more
        in a few large ones gets less than half of the points.
        """
        stakes = self.won_by + self.lost_by
        wins = (self.wins + self.losses) * self.won_by / stakes if stakes else self.wins
        return wins + self.draws / 2

    @property
    def score(self) -> float:
        """Its share of the points, from 0 to 1. One further draw is assumed, so it is 0.5 before the first match."""
        return (self.points + 0.5) / (self.matches + 1)

    def add_match(self, margin: float) -> None:
        """Counts one more match."""
        if math.isclose(margin, 0, abs_tol=_SMALLEST_MARGIN):
            self.draws += 1
        elif margin > 0:
            self.wins += 1
            self.won_by += margin
        else:
            self.losses += 1
            self.lost_by -= margin

    def __add__(self, other: "Results") -> "Results":
        return Results(**{name: value + getattr(other, name) for name, value in self})

    def faded(self, share: float) -> "Results":
        """Returns them with only this share of their weight."""
        return Results(**{name: value * share for name, value in self})

    def reversed(self) -> "Results":
        """Returns the same matches as the opponent sees them."""
        return Results(wins=self.losses, draws=self.draws, losses=self.wins, won_by=self.lost_by, lost_by=self.won_by)
