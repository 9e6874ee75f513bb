"""Runs a league: makes snapshots of evaluated checkpoints, keeps the run's best, and restarts exploiters."""

from collections.abc import Iterable, Mapping

from common.config import Config
from common.data.results import Results
from common.v1 import evolver_pb2 as pb
from evolver.league.pool import Pool
from evolver.population.evolution import Evolution
from evolver.reporting.metrics import Metrics
from evolver.storage.checkpoints import CheckpointStore
from evolver.storage.state import LeaguePlayer, Member, RunState, Score

# An exploiter starts afresh once it has this score, or has had this many evaluations (Vinyals et al. 2019).
_EXPLOITS_AT = 0.7
_EXPLOITER_EVALUATIONS = 5


class League:
    """Decides what each evaluation means for the pool. The caller keeps `checkpoints` on disk."""

    def __init__(
        self, state: RunState, config: Config, checkpoints: CheckpointStore, evolution: Evolution, metrics: Metrics
    ) -> None:
        self.pool = Pool(state, config)
        self._state = state
        self._config = config
        self._checkpoints = checkpoints
        self._evolution = evolution
        self._metrics = metrics
        self._has_warned_of_draws = False

    @property
    def checkpoints(self) -> list[int]:
        """The ids of the checkpoints that are in the pool."""
        return [score.checkpoint for score in self._state.league.scores_in_pool().values()]

    def take_score(self, score: Score, reported: Iterable[pb.Results]) -> None:
        """Rates an evaluated checkpoint, which then joins the pool, and announces it."""
        member = self._state.members[score.member]
        results = results_by_opponent(reported)
        if (digest := self._checkpoints.digest(score.checkpoint)) is None:  # it was found damaged while it was played
            return
        player = self.pool.add(score, digest, results)
        overall = sum(results.values(), Results())
        self._metrics.add_rating(score, overall.score)
        text = (
            f"{player.name} is rated {player.rating:z,.0f} ± {player.rating_error:,.0f}, after "
            f"{overall.wins:.0f} wins, {overall.draws:.0f} draws and {overall.losses:.0f} losses "
            f"against {len(results)} of the pool"
        )
        self._metrics.event(f"member {member.number}: {text}" if self._config.evolution.population > 1 else text)
        if overall.draws == overall.matches and score.standard_error and not self._has_warned_of_draws:
            self._has_warned_of_draws = True
            self._metrics.event(
                "in every match all teams had the same return, so there is nothing to rate; if the agents cooperate, "
                "train them without self_play",
                level="warning",
            )
        if member.is_exploiter and score.epoch == member.epoch:
            self._review_exploiter(member, player, results)

    def drop_lost_players(self) -> None:
        """Takes the players whose checkpoints have been lost out of the pool."""
        league = self._state.league
        for name, score in league.scores_in_pool().items():
            if score.checkpoint not in self._checkpoints.saved:
                self.pool.remove(league.players[name])
                self._metrics.event(f"{name} leaves the pool, since its checkpoint is lost", level="warning")

    def new_best(self) -> Score | None:
        """Gives the first policy's best snapshot with the others' as its partners, unless the run's best is that."""
        game = self._state.game
        scores = {
            name: it.score for name in (game.trained if game else ()) if (it := self.pool.best(name)) and it.score
        }
        if not scores:
            return None
        first = scores.pop(next(iter(scores)))
        partners = {name: score.checkpoint for name, score in scores.items()}
        known = self._state.best
        is_known = known and (known.checkpoint, known.partners) == (first.checkpoint, partners)
        return None if is_known else first.model_copy(update={"partners": partners})

    def is_solved(self) -> bool:
        """Says whether each policy's best is rated a standard error above `stop.rating`, in the last lesson."""
        target = self._config.stop.rating
        if target is None or (game := self._state.game) is None:
            return False
        bests = [self.pool.best(name) for name in game.trained]
        return all(
            it and it.score and not it.score.lessons_left and it.rating - it.rating_error >= target for it in bests
        )

    def _review_exploiter(self, member: Member, player: LeaguePlayer, results: Mapping[str, Results]) -> None:
        """It has played the newest snapshots, which stand for the latest policy, and the anchor `random`."""
        players = self._state.league.players
        met = [each for name, each in results.items() if name in players and players[name].kind == "snapshot"]
        score = sum(met, Results()).score
        if score < _EXPLOITS_AT and len(member.scores) < _EXPLOITER_EVALUATIONS:
            return
        player.in_pool = score > 0.5
        self.pool.trim(player.policy)
        fate = "joins the pool" if player.in_pool else "has found no weakness"
        self._metrics.event(f"{player.name} takes {score:.0%} of the points from the latest policy, and {fate}")
        self._evolution.start_afresh(member)


def results_by_opponent(reported: Iterable[pb.Results]) -> dict[str, Results]:
    """Reads the results that an actor has reported."""
    return {each.opponent: Results.of(each) for each in reported}
