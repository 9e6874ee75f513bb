"""Commands that need no cluster."""

import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from common.errors import InputError
from covey.commands import flags
from covey.commands.flags import option


def _unity_overrides(path: Path | None, editor: bool) -> dict[str, object]:
    if path and editor:
        raise InputError("give --unity-path or --editor, not both")
    return {"env.editor": True} if editor else {"env.path": path, "env.editor": False} if path else {}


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
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    dump: flags.Dump = None,
) -> None:
    """Train on this machine, with the same processes that a cluster has."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    from common.config.layers import parse_assignments
    from covey import training

    overrides = parse_assignments(assignments or []) | _unity_overrides(unity_path, editor)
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
        dump=dump,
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
    from covey.inspection import check_environment, check_start
    from evolver.preparation import find_initial_weights, read_network

    resolved = load_config(config, parse_assignments(assignments or []))
    read_network(resolved)
    find_initial_weights(resolved)
    check_start(resolved, None if skip_env else check_environment(resolved))
    print(resolved.model_dump_json(indent=2))


def evaluate(
    run: flags.Run,
    episodes: Annotated[int, option("--episodes", "Episodes to play.", min=1, max=1_000_000)] = 10,
    checkpoint: flags.Which = "best",
    sample: Annotated[bool, option("--sample", "Sample actions, instead of taking the likeliest.")] = False,
    render: Annotated[bool, option("--render", "Show the episodes in a window.")] = False,
    video: Annotated[Path | None, option("--video", "Record them to an .mp4 or .gif file.")] = None,
    seed: Annotated[int, option("--seed", "Seeds the episodes.", min=0)] = 0,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    as_json: flags.Json = False,
) -> None:
    """Play a saved policy and print its returns."""
    from covey.playback import evaluate

    report = evaluate(run, checkpoint, episodes, seed, sample, render, video, unity_path, editor)
    if as_json:
        print(json.dumps(report))
    else:
        print(
            f"return {report['mean_return']:,.1f} ± {report['std_return']:,.1f} over {report['episodes']} episodes "
            f"(from {report['min_return']:,.1f} to {report['max_return']:,.1f}; "
            f"mean length {report['mean_length']:,.0f})"
            + ("" if report["success_rate"] is None else f"; {report['success_rate']:.0%} were successes")
        )


def probe(
    config: flags.Config,
    assignments: flags.Set = None,
    steps: Annotated[int, option("--steps", "Steps to take.", min=1)] = 2000,
    gif: Annotated[Path | None, option("--gif", "A folder in which to save what each camera saw.")] = None,
    render: Annotated[bool, option("--render", "Show it in a window.")] = False,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    as_json: flags.Json = False,
) -> None:
    """Try an environment with random actions: its spaces, returns, speed, memory and bad values."""
    from common.config.layers import load_config, parse_assignments
    from covey import probing

    overrides = parse_assignments(assignments or []) | _unity_overrides(unity_path, editor)
    report = probing.probe(load_config(config, overrides), steps, gif, render)
    print(json.dumps(report) if as_json else probing.as_text(report))
    if report["problems"]:
        raise typer.Exit(1)


def export(
    run: flags.Run,
    out: Annotated[Path, option("--out", "The .onnx file to write.")],
    unity: Annotated[bool, option("--unity", "Write the form that Unity ML-Agents loads.")] = False,
    sample: Annotated[bool, option("--sample", "With --unity: sample, unless inference is deterministic.")] = False,
    checkpoint: flags.Which = "best",
) -> None:
    """Write a policy as one ONNX file, from raw observations to the environment's actions."""
    from covey import exporting

    exporting.export(run, out, checkpoint, unity, sample)
    print(out)


COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "check": check,
    "probe": probe,
    "eval": evaluate,
    "export": export,
}
