"""The shape of what a learner reads from replay."""

from typing import NamedTuple


class Window(NamedTuple):
    """A stretch of one episode. A plain transition is Window(0, 1, 1).

    Windows start every `trained` steps, so each step is trained on in exactly one of them.
    """

    burn_in: int
    trained: int
    lookahead: int

    @property
    def steps(self) -> int:
        """Steps after the burn-in: enough for the last trained one to see its whole lookahead."""
        return self.trained + self.lookahead - 1

    @property
    def rows(self) -> int:
        """Observations in the whole window."""
        return self.burn_in + self.steps + 1
