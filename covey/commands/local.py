"""Commands that need no cluster."""

import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from covey.commands import flags
from covey.commands.flags import option


def train(
    config: flags.OptionalConfig = None,
    assignments: flags.Set = None,
    run_dir: flags.RunDir = None,
    actors: Annotated[int | None, option("--actors", "Actors to start, in place of actor.count.", min=1)] = None,
    seed: Annotated[int | None, option("--seed", "In place of the config's seed.", min=0)] = None,
    resume: flags.Resume = False,
    reload_network: flags.ReloadNetwork = False,
    device: flags.Device = "auto",
    dashboard_port: Annotated[
        int | None,
        option("--dashboard-port", "Serve the dashboard on this port; 0 takes a free one.", min=0, max=65535),
    ] = None,
) -> None:
    """Train on this machine, with the same processes that a cluster has."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    from common.config.layers import parse_assignments
    from covey import training

    overrides = parse_assignments(assignments or [])
    summary = training.train(
        config,
        run_dir,
        overrides,
        actors=actors,
        seed=seed,
        resume=resume,
        reload_network=reload_network,
        device=device,
        dashboard_port=dashboard_port,
    )
    if summary.status == "interrupted":
        raise typer.Exit(130)


def check(
    config: flags.Config,
    assignments: flags.Set = None,
    skip_env: Annotated[
        bool, option("--skip-env", "Do not try the environment, as on a machine that lacks it.")
    ] = False,
) -> None:
    """Validate a config, and print it as JSON with every default filled in."""
    from common.config.layers import load_config, parse_assignments
    from covey.inspection import check_environment
    from evolver.preparation import find_initial_weights, read_network

    resolved = load_config(config, parse_assignments(assignments or []))
    read_network(resolved)
    find_initial_weights(resolved)
    if not skip_env:
        check_environment(resolved)
    print(resolved.model_dump_json(indent=2))


def evaluate(
    run: flags.Run,
    episodes: Annotated[int, option("--episodes", "Episodes to play.", min=1, max=1_000_000)] = 10,
    checkpoint: flags.Which = "best",
    sample: Annotated[bool, option("--sample", "Sample actions, instead of taking the likeliest.")] = False,
    render: Annotated[bool, option("--render", "Show the episodes in a window.")] = False,
    video: Annotated[Path | None, option("--video", "Record them to an .mp4 or .gif file.")] = None,
    seed: Annotated[int, option("--seed", "Seeds the episodes.", min=0)] = 0,
    as_json: flags.Json = False,
) -> None:
    """Play a saved policy and print its returns."""
    from covey.playback import evaluate

    report = evaluate(run, checkpoint, episodes, seed, sample=sample, render=render, video=video)
    if as_json:
        print(json.dumps(report))
    else:
        print(
            f"return {report['mean_return']:,.1f} ± {report['std_return']:,.1f} over {episodes} episodes "
            f"(from {report['min_return']:,.1f} to {report['max_return']:,.1f}; "
            f"mean length {report['mean_length']:,.0f})"
        )


def probe(
    config: flags.Config,
    assignments: flags.Set = None,
    steps: Annotated[int, option("--steps", "Steps to take.", min=1)] = 2000,
    gif: Annotated[Path | None, option("--gif", "A folder in which to save what each camera saw.")] = None,
    render: Annotated[bool, option("--render", "Show it in a window.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Try an environment with random actions: its spaces, returns, speed, memory and bad values."""
    from common.config.layers import load_config, parse_assignments
    from covey import probing

    report = probing.probe(load_config(config, parse_assignments(assignments or [])), steps, gif, render)
    print(json.dumps(report) if as_json else probing.as_text(report))
    if report["problems"]:
        raise typer.Exit(1)


COMMANDS: dict[str, Callable[..., None]] = {"train": train, "check": check, "probe": probe, "eval": evaluate}
