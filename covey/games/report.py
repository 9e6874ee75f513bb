"""The result of `covey match`."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from common.data.results import Results
from common.runs.summary import show_return
from covey.output.display import printable

_Z = statistics.NormalDist().inv_cdf(0.975)


class Tally(BaseModel):
    """How one side did in some matches. The intervals hold the true values with 95% confidence."""

    matches: int
    wins: int
    draws: int
    losses: int
    score: float
    """Its share of the points, from 0 to 1, with a draw as half a win."""
    score_interval: tuple[float, float]
    """Wilson's interval, which is on the wide side if there are draws."""
    margin: float
    """Its team's mean return less that of the other agents, averaged over the matches."""
    margin_interval: tuple[float, float] | None
    """It is None after only one match."""

    @classmethod
    def of(cls, margins: Sequence[float]) -> "Tally":
        """Sums up matches from their margins."""
        results = Results()
        for margin in margins:
            results.add_match(margin)
        count = len(margins)
        score = (results.wins + results.draws / 2) / count
        weight = _Z**2 / count
        middle = (score + weight / 2) / (1 + weight)
        reach = (weight * score * (1 - score) + weight**2 / 4) ** 0.5 / (1 + weight)
        mean = statistics.fmean(margins)
        error = _Z * statistics.stdev(margins) / count**0.5 if count > 1 else None
        return cls(
            matches=count,
            wins=round(results.wins),
            draws=round(results.draws),
            losses=round(results.losses),
            score=score,
            score_interval=(max(0, middle - reach), min(1, middle + reach)),
            margin=mean,
            margin_interval=None if error is None else (mean - error, mean + error),
        )

    def as_text(self) -> str:
        """Formats it as one line."""
        low, high = self.score_interval
        text = (
            f"{self.wins:,} wins, {self.draws:,} draws, {self.losses:,} losses; score {self.score:.1%} "
            f"({low:.1%} to {high:.1%}); margin {show_return(self.margin)}"
        )
        return text + (" ({} to {})".format(*map(show_return, self.margin_interval)) if self.margin_interval else "")


class MatchResult(Tally):
    """How `a` did against `b`, over all teams."""

    a: str
    b: str
    teams: dict[str, Tally]
    """The same for each team that `a` played in."""
    lost_matches: int
    """How many more were begun, and lost to the environment's failures."""
    notes: list[str]

    def as_text(self) -> str:
        """Formats it for a person to read."""
        lines = [f"{self.a} against {self.b}, in {self.matches:,} matches, with 95% intervals", super().as_text()]
        lines += [f"  as {team}: {tally.as_text()}" for team, tally in self.teams.items()]
        if self.lost_matches:
            lines.append(f"The environment failed in {self.lost_matches:,} more matches, which this leaves out.")
        return printable("\n".join([*lines, *self.notes]))
