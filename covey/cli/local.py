"""Commands that need no cluster."""

import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from common.process.signals import STOP_SIGNALS
from common.process.start_up import without_garbage_collection
from common.process.streams import survive_unwritable_output
from covey.cli import flags
from covey.cli.flags import option, path_option


def _overrides(
    assignments: list[str] | None, unity_path: Path | None = None, editor: bool = False
) -> dict[str, object]:
    from common.config.environments import unity_settings
    from common.config.sources import parse_assignments

    unity = {f"env.{key}": value for key, value in unity_settings(unity_path, editor).items()}
    return parse_assignments(assignments or []) | unity


def interrupt_on_signals() -> None:
    """Makes SIGTERM and SIGINT raise KeyboardInterrupt, so that a run is checkpointed before it stops."""
    for number in STOP_SIGNALS:  # SIGINT too, since a shell starts background jobs with it ignored
        signal.signal(number, signal.default_int_handler)


def train(
    config: flags.OptionalConfig = None,
    assignments: flags.Set = None,
    run_dir: flags.RunDir = None,
    actors: Annotated[int | None, option("--actors", "Actors to start, in place of actor.count.", min=0)] = None,
    seed: Annotated[int | None, option("--seed", "In place of the config's seed.", min=0)] = None,
    resume: flags.Resume = False,
    reload_network: flags.ReloadNetwork = False,
    reload_algorithm: flags.ReloadAlgorithm = False,
    device: flags.Device = "auto",
    dashboard_port: Annotated[
        int | None,
        option("--dashboard-port", "Serve the dashboard on this port; 0 takes a free one.", min=0, max=65535),
    ] = None,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    dump: flags.Dump = None,
) -> None:
    """Train on this machine, with the same processes that a cluster has."""
    interrupt_on_signals()
    survive_unwritable_output()
    with without_garbage_collection():
        from covey import training

    summary = training.train(
        config,
        run_dir,
        _overrides(assignments, unity_path, editor),
        actors=actors,
        seed=seed,
        resume=resume,
        reload_network=reload_network,
        reload_algorithm=reload_algorithm,
        device=device,
        dashboard_port=dashboard_port,
        dump=dump,
    )
    if summary.status == "interrupted":
        raise typer.Exit(130)


def score(
    config: flags.Config,
    assignments: flags.Set = None,
    out: Annotated[
        Path | None, path_option("--out", "The folder for the runs and their results. Default: runs/NAME-scores.")
    ] = None,
    seeds: Annotated[int, option("--seeds", "How many seeds to train, one after another.", min=1, max=1000)] = 3,
    first_seed: Annotated[int, option("--first-seed", "The seed to count from.", min=0)] = 0,
    episodes: Annotated[int, option("--episodes", "New episodes that score each policy.", min=1, max=1_000_000)] = 100,
    device: flags.Device = "auto",
) -> None:
    """Train with several seeds, score each final policy, and write the results and learning curves."""
    interrupt_on_signals()
    from covey import scoring

    chosen = range(first_seed, first_seed + seeds)
    try:
        scoring.score(config, out, _overrides(assignments), seeds=chosen, episodes=episodes, device=device)
    except KeyboardInterrupt:
        print("The same command carries on from here.", file=sys.stderr)
        raise


def suite(
    tasks: Annotated[
        list[str] | None,
        option("--task", "A task, or `tuning` or `unseen` for a half. May be repeated. Default: all.", metavar="NAME"),
    ] = None,
    assignments: flags.Set = None,
    out: Annotated[
        Path | None, path_option("--out", "The folder for the runs and their results. Default: runs/suite.")
    ] = None,
    seeds: Annotated[int, option("--seeds", "How many seeds to train on each task.", min=1, max=1000)] = 3,
    first_seed: Annotated[int, option("--first-seed", "The seed to count from.", min=0)] = 0,
    episodes: Annotated[int, option("--episodes", "New episodes that score each policy.", min=1, max=1_000_000)] = 20,
    device: flags.Device = "auto",
) -> None:
    """Train one configuration on 15 standard tasks, and sum up its scores against published ones."""
    interrupt_on_signals()
    from covey.suites import running
    from covey.suites.tasks import HALVES

    chosen = range(first_seed, first_seed + seeds)
    try:
        running.suite(
            out, _overrides(assignments), tasks=tasks or HALVES, seeds=chosen, episodes=episodes, device=device
        )
    except KeyboardInterrupt:
        print("The same command carries on from here.", file=sys.stderr)
        raise


def check(
    config: flags.Config,
    assignments: flags.Set = None,
    skip_env: Annotated[
        bool, option("--skip-env", "Do not try the environment, as on a machine that lacks it.")
    ] = False,
) -> None:
    """Validate a config, and print it as JSON with every default filled in."""
    from common.config.consistency import config_warnings
    from common.config.loading import load_config
    from common.config.sources import read_source, source_warnings
    from common.runs.saved_players import SavedPlayers
    from covey.local.inspection import check_start, check_user_code, inspect_training
    from evolver.storage.initial_weights import find_initial_weights
    from evolver.storage.planning import read_user_files

    resolved = load_config(config, _overrides(assignments))
    read_user_files(resolved)
    find_initial_weights(resolved)
    players = SavedPlayers(resolved, None)
    players.check()
    game, trainings = inspect_training(resolved, try_environment=not skip_env)
    if game:
        players.in_game(game)
    for own, layout in trainings:
        check_start(own, layout)
        if own.demonstrations.path:
            from covey.demonstrations.for_runs import read_checked

            read_checked(own, layout.spec if layout else None)
        check_user_code(own, layout, {})
    for warning in (*source_warnings(read_source(config)), *config_warnings(resolved)):
        print(f"warning: {warning}", file=sys.stderr)
    print(json.dumps(resolved.as_written(), indent=2, ensure_ascii=False))


def evaluate(
    run: flags.Run,
    assignments: flags.TaskSet = None,
    policy: flags.Policy = None,
    lesson: Annotated[int | None, option("--lesson", "The lesson to play, from 1. Default: the last.", min=1)] = None,
    episodes: Annotated[int, option("--episodes", "Episodes to play.", min=1, max=1_000_000)] = 10,
    checkpoint: flags.Which = "best",
    sample: flags.Sample = None,
    render: Annotated[bool, option("--render", "Show the episodes in a window.")] = False,
    video: Annotated[Path | None, path_option("--video", "Record them to an .mp4 or .gif file.")] = None,
    seed: Annotated[int, option("--seed", "Seeds the episodes.", min=0)] = 0,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    as_json: flags.Json = False,
) -> None:
    """Play a saved policy, and print its returns and the environment's metrics."""
    from covey import playback

    report = playback.evaluate(
        run,
        checkpoint,
        episodes,
        seed,
        sample,
        render,
        video,
        unity_path,
        editor,
        _overrides(assignments),
        lesson,
        policy=policy,
    )
    print(json.dumps(report) if as_json else playback.as_text(report))


def match(
    a: Annotated[str, typer.Argument(metavar="A", help="A run, RUN@latest, RUN@STEP, or a checkpoint file.")],
    b: Annotated[
        str, typer.Argument(metavar="B", help="As A. Either may be random, an anchor's name, or FILE.py:NAME.")
    ],
    matches: Annotated[int, option("--matches", "Matches to play.", min=1, max=1_000_000)] = 200,
    team: Annotated[str | None, option("--team", "Keep A in this team. Default: each in turn.", metavar="NAME")] = None,
    game: Annotated[
        str | None, option("--game", "The config to play. Default: the first run's.", metavar="CONFIG")
    ] = None,
    assignments: flags.TaskSet = None,
    sample: flags.Sample = None,
    render: Annotated[bool, option("--render", "Show the matches in a window.")] = False,
    video: Annotated[Path | None, path_option("--video", "Record a match in each team to an .mp4 or .gif.")] = None,
    seed: Annotated[int, option("--seed", "Seeds the matches.", min=0)] = 0,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    as_json: flags.Json = False,
) -> None:
    """Play two runs, checkpoints or anchors against each other, and print the result with its interval."""
    from covey.games import matching

    result = matching.match(
        a,
        b,
        matches,
        seed=seed,
        sample=sample,
        team=team,
        game=game,
        overrides=_overrides(assignments),
        render=render,
        video=video,
        unity_path=unity_path,
        editor=editor,
    )
    print(result.model_dump_json() if as_json else result.as_text())


def probe(
    config: flags.Config,
    assignments: flags.Set = None,
    steps: Annotated[int, option("--steps", "Steps to take.", min=1)] = 2000,
    seconds: Annotated[float, option("--seconds", "Take fewer steps if they would last longer than this.", min=0)] = 30,
    gif: Annotated[Path | None, path_option("--gif", "A folder in which to save what each camera saw.")] = None,
    render: Annotated[bool, option("--render", "Show it in a window.")] = False,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    as_json: flags.Json = False,
) -> None:
    """Try an environment with random actions: how it is read, its returns and speed, and any problems."""
    from actor.environments.watchdog import watchdog
    from common.config.loading import load_config
    from covey.probe import probing

    resolved = load_config(config, _overrides(assignments, unity_path, editor))
    if resolved.env.abilities.steps_in_process:
        watchdog.start(resolved.env.step_timeout)
    report = probing.probe(resolved, steps, gif, render, seconds)
    print(json.dumps(report) if as_json else probing.as_text(report))
    if report["problems"]:
        raise typer.Exit(1)


def export(
    run: flags.Run,
    out: Annotated[Path, path_option("--out", "The .onnx file to write.")],
    unity: Annotated[bool, option("--unity", "Write the form that Unity ML-Agents loads.")] = False,
    sample: flags.Sample = None,
    policy: flags.Policy = None,
    unity_package: Annotated[
        str | None,
        option(
            "--unity-package",
            "With --unity: the version of ML-Agents to export for. Default: the run's.",
            metavar="VERSION",
        ),
    ] = None,
    checkpoint: flags.Which = "best",
    include: Annotated[
        list[str] | None,
        option("--include", "Add outputs: probabilities, value, q_values or all. May be repeated.", metavar="OUTPUT"),
    ] = None,
) -> None:
    """Write a policy as one ONNX file, from raw observations to the environment's actions."""
    from covey import exporting

    print(
        exporting.export(
            run, out, checkpoint, unity, sample, include=include, unity_package=unity_package, policy=policy
        )
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "score": score,
    "suite": suite,
    "check": check,
    "probe": probe,
    "eval": evaluate,
    "match": match,
    "export": export,
}
