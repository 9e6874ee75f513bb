"""The shape of what a learner reads from replay."""

from typing import NamedTuple


class Window(NamedTuple):
    """The shape of a stretch of one episode that the learner reads. A plain transition is Window(0, 1, 1).

    The first `burn_in` steps only warm up a recurrent state. Losses are computed for the next `trained` steps, each of
    which may look `lookahead` steps ahead for its n-step return. Windows start every `trained` steps, so each step is
    trained on in exactly one of them.
    """

    burn_in: int
    trained: int
    lookahead: int

    @property
    def steps(self) -> int:
        """Returns the steps after the burn-in, which are enough for the last trained one's whole lookahead."""
        return self.trained + self.lookahead - 1

    @property
    def rows(self) -> int:
        """Returns the number of observations in the whole window."""
        return self.burn_in + self.steps + 1
