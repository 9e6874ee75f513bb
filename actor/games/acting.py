"""An actor in a game. It trains one policy at a time, which its orders name, while players act for the others."""

from contextlib import closing

from actor.acting import Actor
from actor.declaring import Declaration
from actor.evaluation.evaluator import Evaluator
from actor.evaluation.games import GameEvaluator
from actor.games.arena import Arena
from actor.games.copies import GameCopies
from actor.games.matchmaking import Matchmaker
from actor.games.roster import Roster
from common.config import Config
from common.policy.sessions import Hardware
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.v1 import evolver_pb2 as pb


def work_in_game(
    life: Lifecycle,
    evolver: EvolverClient,
    config: Config,
    game: GameCopies,
    declaration: Declaration,
    noise: float | None,
    hardware: Hardware,
) -> None:
    """Works until the process is told to stop, and starts afresh whenever it is given another policy to train."""
    with closing(Roster(life, evolver, config, game.spec, hardware)) as roster:
        stint = 0
        while evolver.running():
            ordered = evolver.orders.actor.policy
            policy = ordered if ordered in game.spec.trained else game.spec.trained[0]
            with closing(GameActor(life, evolver, config, game, policy, roster, noise, hardware, stint)) as actor:
                actor.work(declaration)
            stint += 1


class GameActor(Actor):
    """Collects the steps of one policy's agents, in matches whose other players the evolver chooses."""

    def __init__(
        self,
        life: Lifecycle,
        evolver: EvolverClient,
        config: Config,
        game: GameCopies,
        policy: str,
        roster: Roster,
        noise: float | None,
        hardware: Hardware,
        stint: int,
    ) -> None:
        """`stint` counts the policies that this process has trained before, so that each has its own random stream."""
        own = config.for_policy(policy)
        seed = evolver.welcome.seed + stint
        self._run_config = config
        self._game = game
        self._policy_name = policy
        self._roster = roster
        self._matchmaker = Matchmaker(game.spec, policy, roster, seed)
        has_league = config.self_play.enabled
        arena = Arena(
            game,
            policy,
            self._matchmaker.draw,
            self._matchmaker.note if has_league else None,
            step_limit=config.evaluation.max_steps if has_league else None,  # an endless match would keep its opponent
            gamma=own.algorithm.gamma if own.needs.central_critic else None,
        )
        super().__init__(life, evolver, own, [arena], len(game.copies), noise, hardware, seed)

    def close(self) -> None:
        """Also has the players forget the matches that were under way."""
        super().close()
        self._environment.close()

    def _make_evaluator(self, hardware: Hardware) -> Evaluator:
        borrow = None if self._config.env.abilities.evaluates_apart else self._lend_game
        return GameEvaluator(
            self._life, self._evolver, self._run_config, self._game.spec, self._roster, borrow, hardware
        )

    def _lend_game(self) -> GameCopies:
        self._cut_off()
        return self._game

    def _is_for_another(self, work: pb.ActorWork) -> bool:
        """An evaluation that is under way is seen through first."""
        is_other = work.policy != self._policy_name and work.policy in self._game.spec.trained
        return is_other and not work.evaluation.id

    def _follow(self, work: pb.ActorWork) -> bool:
        if work.policy != self._policy_name:
            return super()._follow(pb.ActorWork(evaluation=work.evaluation, lesson=work.lesson))
        self._matchmaker.follow(work.players)
        return super()._follow(work)

    def _collect(self) -> bool:
        return self._matchmaker.is_ready() and super()._collect()

    def _fill_heartbeat(self, beat: pb.Heartbeat) -> None:
        super()._fill_heartbeat(beat)
        beat.policy = self._policy_name
        beat.results.extend(self._matchmaker.take_results())
