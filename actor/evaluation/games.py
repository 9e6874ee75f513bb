"""Carries out the evolver's evaluation jobs in a game, where a job also names who else plays."""

from collections.abc import Callable

import numpy as np

from actor.evaluation.evaluator import Evaluator
from actor.games.copies import GameCopies
from actor.games.lineups import Opponent, lineups_against, usual_lineup
from actor.games.players import NetworkPlayer, Player
from actor.games.roster import Roster
from actor.games.series import Series
from common.config import Config
from common.data.game import GameSpec
from common.errors import InputError
from common.policy.agents import Agents, noise_for_variety
from common.policy.exported import ExportedPolicy
from common.policy.sessions import Hardware
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb


class GameEvaluator(Evaluator):
    """Plays a job's checkpoint with the job's other players and, in self-play, against each of its opponents."""

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        config: Config,
        game: GameSpec,
        roster: Roster,
        borrow: Callable[[], GameCopies] | None,
        hardware: Hardware,
    ) -> None:
        """`config` is the whole run's, since a job may be of any policy."""
        super().__init__(life, evolver, config, game.policies[game.trained[0]].spec, None, hardware)
        self._game = game
        self._roster = roster
        self._borrow_game = borrow
        self._is_exclusive = borrow is not None
        self._copies: GameCopies | None = None

    def progress(self) -> dict[str, float]:
        """Also counts the other players that are on their way."""
        gauges = super().progress()
        if "evaluation_bytes" in gauges:
            gauges["evaluation_bytes"] += self._roster.received_bytes
        return gauges

    def close(self) -> None:
        """Closes the evaluator's own copies of the game. The next job opens new ones."""
        super().close()
        copies = self._copies
        self._copies = None
        if copies:
            copies.close()

    def follow(self, job: pb.EvaluationJob, may_start: bool = True) -> bool:
        """Also lets go of the players of a job that has been withdrawn."""
        if job.id != self._job and isinstance(self._evaluation, Series):
            self._evaluation.close()
        if not job.id:
            self._roster.want("evaluation", ())
        return super().follow(job, may_start)

    def _has_its_players(self, job: pb.EvaluationJob) -> bool:
        wanted = [each for each in (*job.players.usual, *job.players.opponents) if not each.own]
        self._roster.want("evaluation", wanted)
        self._roster.poll()
        return all(self._roster.get(each) for each in wanted)

    def _prepare(self, job: pb.EvaluationJob, policy: ExportedPolicy) -> Callable[[], Series]:
        copies = self._borrow_game() if self._borrow_game else self._own_game(job.lesson)
        if self._recorder:
            self._recorder.fail("a game is recorded only by `covey eval` and `covey match`, with --video")
        return lambda: self._series(job, policy, copies)

    def _series(self, job: pb.EvaluationJob, policy: ExportedPolicy, copies: GameCopies) -> Series:
        game = self._game
        config = self._config.for_policy(job.policy)
        spec = game.policies[job.policy].spec
        runtime = self._loader.load(policy)
        has_league = config.self_play.enabled
        agents = Agents.of(config, spec, np.random.default_rng([job.seed, 1]), has_league or game.samples(config))
        agents.noise_scale = noise_for_variety(config) if has_league else 0
        own = NetworkPlayer(spec, agents, lambda: runtime)

        def player(message: pb.Player) -> Player | None:
            return own if message.own else self._roster.get(message)

        usual = {each.policy: player(each) for each in job.players.usual}
        opponents = [Opponent(each.name, {each.policy: player(each)}) for each in job.players.opponents]
        lineups = [each for opponent in opponents for each in lineups_against(game, {job.policy: own}, opponent, usual)]
        self._roster.want("evaluation", ())
        task = config.evaluation_task(job.lesson)
        lineups = lineups or [usual_lineup(game, usual)]
        return Series(copies, [job.policy], lineups, job.episodes, job.seed, task, config.evaluation.max_steps)

    def _own_game(self, lesson: int) -> GameCopies:
        if self._copies is None:
            config = self._config
            self._copies = GameCopies(config, config.evaluation_task(lesson).env, config.evaluation.copies)
            if differences := self._game.with_states({}).differences(self._copies.spec):
                raise InputError(f"the game of evaluations differs from training's: its {'; its '.join(differences)}")
        return self._copies

    def _add_details(self, result: pb.EvaluationResult) -> None:
        series = self._evaluation
        assert isinstance(series, Series)
        result.results.extend(each.to_message(opponent) for opponent, each in series.results.items())
        result.policy_returns.update(series.policy_returns())
