"""Decides when each member is saved and evaluated."""

import math

from common.config import Config
from evolver.population.costs import Costs
from evolver.population.evaluations import Evaluations
from evolver.storage.state import Member, RunState


class Scheduler:
    """Asks learners for checkpoints: for each evaluation that is due, and otherwise at intervals."""

    def __init__(self, state: RunState, config: Config, evaluations: Evaluations, costs: Costs) -> None:
        self._shares_evaluated: dict[int, float] = {}  # the share of the run at which each member's latest began
        self._state = state
        self._config = config
        self._evaluations = evaluations
        self._costs = costs
        self._evaluated_at: dict[int, float] = {}  # when each member's latest evaluation began
        self._requested: dict[int, tuple[float, int, int]] = {}  # each member's time, term and updates when last asked
        self._finalists: set[int] = set()  # the members whose last evaluation has yet to begin

    def order_last_evaluations(self, members: list[Member]) -> None:
        """Has each of these members evaluated once more, as soon as it is free."""
        self._finalists = {member.number for member in members}

    def schedule(self, member: Member, now: float, is_training: bool, is_running: bool) -> None:
        """Asks the member's learner for a checkpoint if an evaluation, or else a periodic save, is due."""
        steps = self._state.steps_of(member)
        every = self._config.evaluation.every_steps
        member.next_evaluation = min(member.next_evaluation or every, steps + every)
        is_affordable = now - self._evaluated_at.get(member.number, -math.inf) >= self._costs.evaluation_gap
        share = self._share_done()
        is_time = steps >= member.next_evaluation
        if share is not None:
            is_time = (
                share >= self._shares_evaluated.setdefault(member.number, share) + self._config.self_play.snapshot_share
            )
        regular = is_training and member.updates > 0 and is_time and is_affordable
        # An offline run may never have an actor. One that joins should begin with a recent checkpoint.
        can_evaluate = self._config.evaluation.episodes > 0 and (not self._state.offline or self._state.live("actor"))
        due = can_evaluate and (regular or member.number in self._finalists)
        requested_at, *version = self._requested.setdefault(member.number, (now, 0, 0))
        if due and not self._evaluations.is_busy(member):
            self._finalists.discard(member.number)
            member.next_evaluation = (steps // every + 1) * every
            self._evaluations.begin(member)
            self._evaluated_at[member.number] = now
            self._shares_evaluated[member.number] = share or 0
            self._requested[member.number] = (now, member.epoch, member.updates)
        elif is_running and now - requested_at >= self._costs.checkpoint_gap:
            if version != [member.epoch, member.updates]:  # copies of an idle member would push out its older ones
                member.request += 1
            self._requested[member.number] = (now, member.epoch, member.updates)

    def _share_done(self) -> float | None:
        """Gives the share of the run that is done, if that and not `evaluation.every_steps` paces the snapshots."""
        if not (self._config.self_play.enabled and self._costs.spaces_evaluations):
            return None
        return max(self._state.shares_done(self._config.stop).values(), default=None)
