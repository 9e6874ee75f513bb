"""Draws the lineup of each training match from the players that the evolver's orders offer."""

import bisect
import threading
from collections import defaultdict
from itertools import accumulate

import numpy as np

from actor.games.lineups import Opponent, lineups_against, usual_lineup
from actor.games.match import Lineup, Result
from actor.games.players import Player
from actor.games.roster import Roster
from common.data.game import GameSpec
from common.data.results import Results
from common.v1 import evolver_pb2 as pb


class Matchmaker:
    """Draws an opponent by its weight and then a team, and keeps the results for the next heartbeat."""

    def __init__(self, game: GameSpec, policy: str, roster: Roster, seed: int) -> None:
        self._game = game
        self._policy = policy
        self._roster = roster
        self._random = np.random.default_rng([seed, 3])
        self._offered: pb.Players | None = None
        self._lineups: list[Lineup] = []
        self._totals: list[float] = []
        self._is_current = False
        self._arrivals = 0
        self._results: defaultdict[str, Results] = defaultdict(Results)
        self._lock = threading.Lock()

    def follow(self, offered: pb.Players) -> None:
        """Takes the players of the latest orders. Until those have arrived, it draws from the earlier ones."""
        if offered != self._offered:
            self._offered = offered
            self._roster.want("training", offered.usual, offered.opponents)
            self._is_current = False

    def is_ready(self) -> bool:
        """Takes in the players that have arrived, and says whether a match can be drawn."""
        arrivals = self._roster.poll()
        if self._offered is not None and not (self._is_current and arrivals == self._arrivals):
            self._arrivals = arrivals
            self._arrange(self._offered)
        return bool(self._lineups)

    def draw(self) -> Lineup:
        """Draws a lineup. `is_ready` must have been true."""
        return self._lineups[bisect.bisect(self._totals, self._random.random() * self._totals[-1])]

    def note(self, result: Result) -> None:
        """Counts a match."""
        with self._lock:
            for margin in result.margins:
                self._results[result.lineup.opponent].add_match(margin)

    def take_results(self) -> list[pb.Results]:
        """Returns the results since the last call. Any thread may call this."""
        with self._lock:
            results = self._results
            self._results = defaultdict(Results)
        return [each.to_message(opponent) for opponent, each in results.items()]

    def _arrange(self, offered: pb.Players) -> None:
        """Opponents that are missing leave their share to the rest of their kind: the latest, or the pool."""
        usual = {each.policy: self._player(each) for each in offered.usual if self._has_arrived(each)}
        if len(usual) < len(offered.usual):
            return
        self._is_current = True
        if not offered.opponents:
            self._lineups = [usual_lineup(self._game, usual)]
            self._totals = [1]
            return
        lineups: list[Lineup] = []
        weights: list[float] = []
        for is_latest in (True, False):
            kind = [each for each in offered.opponents if (each.own or each.HasField("learner")) == is_latest]
            present = [each for each in kind if self._has_arrived(each)]
            self._is_current &= not is_latest or len(present) == len(kind)
            for each in present:
                opponent = Opponent(each.name, {each.policy: self._player(each)})
                seats = lineups_against(self._game, {self._policy: None}, opponent, usual)
                share = each.weight * sum(it.weight for it in kind) / sum(it.weight for it in present)
                lineups += seats
                weights += [share / len(seats)] * len(seats)
        if lineups:
            self._lineups = lineups
            self._totals = list(accumulate(weights))

    def _has_arrived(self, message: pb.Player) -> bool:
        return message.own or self._roster.get(message) is not None

    def _player(self, message: pb.Player) -> Player | None:
        return None if message.own else self._roster.get(message)
