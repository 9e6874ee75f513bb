"""The actor's process: joins a run, opens the environment and declares it."""

from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from actor.acting import Actor
from actor.collection.halves import open_halves
from actor.declaring import Declaration
from actor.environments import fingerprint
from actor.environments.gymnasium import handover
from actor.environments.interface import Launch, StoppedError
from actor.environments.watchdog import watchdog
from common.config import Config
from common.config.environments import for_this_machine
from common.data.layout import Layout
from common.data.sizes import check_batch_fits
from common.errors import InputError
from common.policy.sessions import Hardware, import_onnxruntime
from common.process.lifecycle import Lifecycle
from common.rpc.evolver_client import EvolverClient
from common.rpc.options import WorkerOptions
from common.runs.allow_list import restrict_environment
from common.v1 import evolver_pb2 as pb

_BEAT_SECONDS = 1.0


@dataclass(frozen=True)
class ActorOptions:
    """One actor's own command-line options, which take the place of the run's config."""

    copies: int | None = None
    noise: float | None = None
    unity_path: Path | None = None
    editor: bool = False
    player_logs: Path | None = None
    allow: tuple[str, ...] = ()
    threads: int | None = None
    device: str | None = None


def run(life: Lifecycle, options: WorkerOptions, own: ActorOptions) -> None:
    """Joins a run as an actor: opens the environment, declares its spec, and works until told to stop."""
    handover.receive()
    with (
        EvolverClient(life, options, pb.RegisterRequest(role=pb.ROLE_ACTOR), _BEAT_SECONDS) as evolver,
        suppress(StoppedError),
    ):
        if not evolver.wait_for_welcome():
            return
        config = evolver.config()
        restrict_environment(config, own.allow, has_own_build=bool(own.unity_path or own.editor))
        config.env = for_this_machine(config.env, own.unity_path, own.editor)
        if own.noise and config.needs.table == "rounds" and config.needs.log_probs:
            raise InputError(f"{config.algorithm.name} cannot correct for --noise")
        hardware = Hardware(own.threads or config.actor.threads, own.device or config.actor.device)
        hardware.check()
        abilities = config.env.abilities
        copies = 1 if config.is_offline else own.copies or config.env.copies  # evaluations have their own
        if abilities.admits_one_copy and copies > 1:
            raise InputError(f"this run has env.one_instance, so --copies cannot be {copies}")
        if abilities.steps_in_process:
            watchdog.start(config.env.step_timeout)
        launch = Launch(
            evolver.welcome.seed,
            own.player_logs or options.state_dir,
            evolver.welcome.id,
            evolver.running,
            evolver.report,
        )
        if config.is_game:
            _play_game(life, evolver, config, copies, launch, own.noise, hardware)
            return
        with open_halves(config, copies, _step_limit(config), launch) as environments, ExitStack() as cleanup:
            environment = environments[0]
            environment.spec.check_trainable(config)
            check_batch_fits(config, Layout.of(config, environment.spec))
            goals = None
            if config.replay.hindsight:
                from actor.environments.gymnasium.goals import open_goals

                goals = cleanup.enter_context(open_goals(environment, config.training_task().env, evolver.report))
            declaration = Declaration(evolver, environment.spec, fingerprint(config.training_task().env))
            declaration.wait_until_accepted(life)
            import_onnxruntime()  # now, while the learner is still starting
            with closing(Actor(life, evolver, config, environments, copies, own.noise, hardware, goals=goals)) as actor:
                actor.work(declaration)


def _play_game(
    life: Lifecycle,
    evolver: EvolverClient,
    config: Config,
    copies: int,
    launch: Launch,
    noise: float | None,
    hardware: Hardware,
) -> None:
    from actor.games.acting import work_in_game
    from actor.games.checks import check_game
    from actor.games.copies import GameCopies

    env = config.training_task().env
    with closing(GameCopies(config, env, copies, launch, for_training=True)) as game:
        check_game(config, game.spec)
        first = game.spec.policies[game.spec.trained[0]].spec
        declaration = Declaration(evolver, first, fingerprint(env), game.spec)
        declaration.wait_until_accepted(life)
        import_onnxruntime()
        work_in_game(life, evolver, config, game, declaration, noise, hardware)


def _step_limit(config: Config) -> int | None:
    """Training has no limit of its own, unless evaluations share its environment or it must pause between episodes."""
    abilities = config.env.abilities
    is_shared = not abilities.evaluates_apart and config.evaluation.episodes > 0
    return config.evaluation.max_steps if is_shared or abilities.real_time else None
