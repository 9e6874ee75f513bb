"""Decides when a run is over, and sees its last evaluations through."""

from collections.abc import Callable, Iterator

from common.config import Config
from common.runs.summary import Outcome
from evolver.curriculum import Curriculum
from evolver.league.season import League
from evolver.phases import RunPhases
from evolver.population.deadline import FinalDeadline
from evolver.population.evaluations import Evaluations
from evolver.population.scheduling import Scheduler
from evolver.storage.state import Member, RunState

Verdict = tuple[Outcome, str | None]
"""How the run ends, and why if it has failed."""


class StopConditions:
    """Checks the config's `stop` section against the state. At a limit, it moves the run to the phase `finishing`."""

    def __init__(
        self,
        state: RunState,
        config: Config,
        phases: RunPhases,
        evaluations: Evaluations,
        scheduler: Scheduler,
        curriculum: Curriculum,
        league: League,
        warn: Callable[[str], None],
    ) -> None:
        self.finalists: list[Member] = []
        """The members that were training when the limit was reached."""
        self._state = state
        self._config = config
        self._phases = phases
        self._evaluations = evaluations
        self._scheduler = scheduler
        self._curriculum = curriculum
        self._league = league
        self._warn = warn
        self._deadline: FinalDeadline | None = None

    def reached_limit(self) -> bool:
        """Says whether the run has used up its steps, updates or seconds."""
        return any(share >= 1 for share in self._state.shares_done(self._config.stop).values())

    def check(self, now: float, is_training: bool) -> Verdict | None:
        """Returns a verdict if the run must stop now. At a limit it first begins the last evaluations.

        A run that was interrupted at its limit still owes those, so once resumed it waits for a learner and an actor.
        """
        state = self._state
        if self._evaluations.solves(state.best) or self._league.is_solved():
            return "solved", None
        if self._config.evolution.method == "none":  # evolution would restart them
            for policy in state.game.trained if state.game else [""]:
                members = state.main_members(policy)
                if members and all(member.condition == "diverged" for member in members):
                    return "failed", members[0].failure
        if self._phases.phase != "running" or not self.reached_limit():
            return None
        if state.finished:
            return "finished", None
        if is_training or (state.training_members() and (state.live("actor") or state.offline)):
            self._begin_finishing(now)
        return None

    def postpone(self, seconds: float) -> None:
        """Gives the last evaluations this much longer, if they are under way."""
        if self._deadline:
            self._deadline.postpone(seconds)

    def has_finished(self, now: float) -> bool:
        """Cuts short the last evaluations that are overdue, and says whether none is left to wait for."""
        state = self._state
        if self._phases.phase != "finishing" or self._deadline is None:
            return False
        self._evaluations.cut_short(self._deadline.overdue_jobs(now, state.last_job))
        if not (any(map(self._evaluations.is_busy, state.training_members())) and state.live("actor")):
            return True
        if self._deadline.is_past_hope(now):
            self._warn("the last evaluation did not answer in time, so the run ends without it")
            return True
        return False

    def _begin_finishing(self, now: float) -> None:
        self._phases.begin_finishing()
        self.finalists = self._state.training_members()
        self._scheduler.order_last_evaluations(self.finalists)
        self._deadline = FinalDeadline(self._config, self._state, now)
        for warning in self._warnings_at_the_limit():
            self._warn(warning)

    def _warnings_at_the_limit(self) -> Iterator[str]:
        if not (self._state.updates or self._config.needs.on_policy):
            yield "the run ends before any update: it is no longer than replay.min_size"
        elif not self._state.steps:
            yield "the run ends before any update: it is shorter than algorithm.rollout_steps"
        if self._curriculum.is_unfinished:
            yield f"the run ends in {self._curriculum.title}, so the later lessons were never trained on"
