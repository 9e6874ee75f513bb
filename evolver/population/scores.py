"""Credits each evaluation to its member, announces it, and decides whether it is the run's best."""

from collections.abc import Iterable

from common.config import Config
from common.errors import shorten, suggest
from common.runs.summary import show_return
from common.v1 import evolver_pb2 as pb
from evolver.league.season import League
from evolver.population.evaluations import Evaluations
from evolver.population.safekeeping import Safekeeping
from evolver.reporting.metrics import Metrics
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.state import RunState, Score

_KEPT_SCORES = 16
_NOTHING = 1e-6  # the rounding of returns that cancel


class Scores:
    """The judge of evaluations. In self-play it leaves them to the league, and otherwise it compares returns."""

    def __init__(
        self,
        state: RunState,
        config: Config,
        checkpoints: CheckpointStore,
        evaluations: Evaluations,
        league: League,
        safekeeping: Safekeeping,
        metrics: Metrics,
    ) -> None:
        self._state = state
        self._config = config
        self._checkpoints = checkpoints
        self._evaluations = evaluations
        self._league = league
        self._safekeeping = safekeeping
        self._metrics = metrics
        self._has_warned_of_sum = False

    def take(self, score: Score, results: Iterable[pb.Results] = ()) -> None:
        """Takes in a score, with its `results` in a league. If it is the best so far, its checkpoint becomes `best`."""
        state = self._state
        member = state.members[score.member]
        if score.epoch == member.epoch:  # otherwise it was earned by weights that the member no longer has
            member.scores = [*member.scores, score][-_KEPT_SCORES:]
            if not score.confirming:
                member.new_scores = [*member.new_scores, score][-self._config.evolution.scores :]
        if self._config.self_play.enabled:
            self._league.take_score(score, results)
            self.follow_league()
            return
        self._announce(score)
        self._warn_if_zero_sum(score)
        if self._evaluations.needs_confirming(score) or self._evaluations.solves(state.best):
            return
        if not {score.checkpoint, *score.partners.values()} <= self._checkpoints.saved.keys():
            return  # it was found damaged while it was played
        ranking = self._config.evaluation.best_by, self._config.evaluation.best_is
        if state.best is None:
            self._warn_if_unranked(score)
        is_best = state.best is None or score.ranking_key(*ranking) >= state.best.ranking_key(*ranking)
        if is_best or self._evaluations.solves(score):
            self._safekeeping.make_best(score)

    def follow_league(self) -> None:
        """Makes the league's best the run's, once the players whose checkpoints are lost have left it."""
        self._league.drop_lost_players()
        if best := self._league.new_best():
            self._safekeeping.make_best(best)

    def _warn_if_unranked(self, score: Score) -> None:
        by = self._config.evaluation.best_by
        if by == "success" and score.success_rate is None:
            advice = 'no episode ended with info["is_success"], so the best is by return; set evaluation.success_return'
            self._metrics.event(advice, level="warning")
        elif by.startswith("env/") and by not in score.metrics:
            advice = shorten(suggest(by, score.metrics), 200) if score.metrics else "put it in the episode's last info"
            self._metrics.event(f"the evaluation has no {by}, so the best is by return; {advice}", level="warning")

    def _warn_if_zero_sum(self, score: Score) -> None:
        """The agents' returns cancel, though some agents do earn or lose something."""
        game = self._state.game
        if self._has_warned_of_sum or not (game and sum(len(game.policies[it].agents) for it in game.trained) > 1):
            return
        total = sum(len(game.policies[name].agents) * mean for name, mean in score.returns.items()) or score.overall
        returns = [*score.returns.values(), *self._metrics.recent_returns(score.member)]
        if abs(total) < _NOTHING and min(returns, default=0) < 0 < max(returns, default=0):
            self._has_warned_of_sum = True
            self._metrics.event(
                "the agents' returns add up to 0, so they cannot tell which checkpoint is the best; to rate policies "
                "against each other, start a run with self_play.enabled: true",
                level="warning",
            )

    def _announce(self, score: Score) -> None:
        kind = "fresh episodes" if score.confirming else "episodes"
        unit = "update" if self._state.offline else "step"
        text = f"return {show_return(score.overall)} over {score.episodes} {kind} at {unit} {score.env_steps:,}"
        if score.returns:
            text += f" ({', '.join(f'{name} {show_return(mean)}' for name, mean in score.returns.items())})"
        if self._config.evolution.population > 1:
            text = f"member {score.member}: {text}"
        if score.success_rate is not None:
            text += f"; {score.success_rate:.0%} were successes"
        if (by := self._config.evaluation.best_by) in score.metrics:
            text += f"; {by} {show_return(score.metrics[by])}"
        if score.lost:
            text += f"; {score.lost} more failed"
        self._metrics.event(text)
