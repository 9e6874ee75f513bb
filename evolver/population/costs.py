"""Measures what evaluations and checkpoints cost, so that by default they take a bounded share of the time."""

from collections.abc import Callable, Collection

from common.config import Config
from evolver.storage.state import RunState

_CHECKPOINT_SHARE = 0.1
_LEAST_EVALUATION_GAP = 0.5  # seconds; it covers the costs that are too small to measure
# Past its first minute, the gap between evaluations grows by at most this factor at a time. Otherwise an evaluation
# during which the run was stopped for an hour would be the last for ten.
_FIRST_LONGEST_GAP = 60
_MOST_GROWTH = 4
# A short run that is about to be solved should not wait on account of a near miss or two.
_FREE_CONFIRMATIONS = 3
# An interval that the user chose is remarked on if it takes this share of the time, over this long.
_NOTABLE_SHARE = 0.3
_REVIEW_SECONDS = 60


class Costs:
    """Turns the latest measured costs into the time to leave between evaluations, and between checkpoints.

    An interval that the user chose is kept whatever it costs. `derived` names the config's keys that were not chosen.
    All members get the gaps of the costliest, so that evolution compares scores of the same age.
    """

    def __init__(self, state: RunState, config: Config, derived: Collection[str], note: Callable[[str], None]) -> None:
        self._state = state
        self._config = config
        self._note = note
        self.spaces_evaluations = "evaluation.every_steps" in derived and not config.deterministic
        """Whether Covey chooses when to evaluate."""
        self._spaces_checkpoints = "checkpoint.every_seconds" in derived
        self._saving: dict[int, float] = {}  # by member, the seconds that its latest checkpoint took
        self._usual_saving: dict[int, float] = {}  # the faster of its last two, so that one outage changes nothing
        self._evaluating: dict[int, float] = {}  # its latest evaluation, with the checkpoint and any confirmation
        self._most_evaluating: dict[int, float] = {}  # the most that this counts for
        self._first_most = _FIRST_LONGEST_GAP * config.evaluation.time_share
        self._last_evaluated: int | None = None
        self._confirmations = 0
        self._evaluating_total = 0.0  # over all members, since the last review
        self._reviewed_at = state.seconds
        self._remarked_on: set[str] = set()

    @property
    def evaluation_gap(self) -> float:
        """The least time from the start of a member's evaluation to the start of its next."""
        if not (self.spaces_evaluations and self._evaluating):
            return 0
        gap = max(_LEAST_EVALUATION_GAP, self._highest(self._evaluating) / self._config.evaluation.time_share)
        evolution = self._config.evolution
        if evolution.method == "none":
            return gap
        # An overdue generation would rank the first two members to be scored, and leave out the rest.
        return min(gap, evolution.generation_seconds / (evolution.scores + 1))

    @property
    def checkpoint_gap(self) -> float:
        """The time after a request for a checkpoint at which the next is due."""
        affordable = self._highest(self._usual_saving) / _CHECKPOINT_SHARE if self._spaces_checkpoints else 0
        return max(self._config.checkpoint.every_seconds, affordable)

    def add_checkpoint(self, member: int, seconds: float) -> None:
        """Notes how long a member's checkpoint took to pack, send and store."""
        self._usual_saving[member] = min(seconds, self._saving.get(member, 0))
        self._saving[member] = seconds
        every = self._config.checkpoint.every_seconds
        if self.checkpoint_gap > every:
            self._remark(
                "checkpoints",
                f"a checkpoint took {seconds:.0f} s, so they are spaced to take {_CHECKPOINT_SHARE:.0%} of the time; "
                "set checkpoint.every_seconds to choose the interval",
            )
        elif self._usual_saving[member] > _NOTABLE_SHARE * every and self._state.seconds >= _REVIEW_SECONDS:
            self._remark(
                "checkpoints",
                f"a checkpoint took {seconds:.1f} s, and checkpoint.every_seconds is {every:g}; raise it, or leave "
                f"it out so that checkpoints take at most {_CHECKPOINT_SHARE:.0%} of the time",
            )

    def add_evaluation(self, member: int, seconds: float, confirming: bool) -> None:
        """Notes how long an actor spent on playing a member's evaluation."""
        self._last_evaluated = member
        if not confirming:
            self._review()
            self._most_evaluating[member] = max(self._first_most, _MOST_GROWTH * self._evaluating.get(member, 0))
            self._evaluating[member] = 0
            self._charge(member, self._saving.get(member, 0) + seconds / self._sharing_actors())
            return
        self._confirmations += 1
        if self._confirmations > _FREE_CONFIRMATIONS:
            self._charge(member, seconds / self._sharing_actors())

    def add_scoring(self, seconds: float) -> None:
        """Notes how long the evolver took over the latest result, which includes keeping a new best."""
        if self._last_evaluated is not None:
            self._charge(self._last_evaluated, seconds)

    def _charge(self, member: int, seconds: float) -> None:
        most = self._most_evaluating.get(member, self._first_most)
        self._evaluating[member] = min(most, self._evaluating.get(member, 0) + seconds)
        self._evaluating_total += seconds

    def _sharing_actors(self) -> float:
        """A member's other actors collect while one evaluates, unless a round or a turn has them wait for it."""
        if self._config.needs.table == "rounds" or self._config.deterministic:
            return 1
        return max(1, len(self._state.live("actor")) / max(1, len(self._state.training_members())))

    def _highest(self, costs: dict[int, float]) -> float:
        members = self._state.members
        return max((cost for number, cost in costs.items() if members[number].condition == "healthy"), default=0)

    def _review(self) -> None:
        """Says so if evaluations at a fixed interval have taken much of the time."""
        elapsed = self._state.seconds - self._reviewed_at
        if self.spaces_evaluations or elapsed < _REVIEW_SECONDS:
            return
        share = self._evaluating_total / elapsed / max(1, len(self._state.training_members()))
        self._evaluating_total = 0
        self._reviewed_at = self._state.seconds
        if share >= _NOTABLE_SHARE:
            advice = "raise evaluation.every_steps"
            if not self._config.deterministic:
                advice += f", or leave it out so that they take at most {self._config.evaluation.time_share:.0%}"
            self._remark("evaluations", f"evaluations take about {min(1, share):.0%} of the time; {advice}")

    def _remark(self, topic: str, text: str) -> None:
        if topic not in self._remarked_on:
            self._remarked_on.add(topic)
            self._note(text)
