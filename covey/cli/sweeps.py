"""The command that searches for hyperparameters."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from covey.cli import flags
from covey.cli.flags import option, path_option
from covey.cli.local import interrupt_on_signals


def sweep(
    config: flags.Config,
    searches: Annotated[
        list[str] | None,
        option(
            "--search",
            "A key to search, with a list of choices, or with uniform, log_uniform, integer or log_integer and two "
            "bounds. May be repeated.",
            metavar="KEY=RULE",
        ),
    ] = None,
    space: Annotated[
        Path | None, path_option("--space", "A YAML file of keys and their rules. --search adds to it or replaces one.")
    ] = None,
    assignments: flags.Set = None,
    out: Annotated[
        Path | None, path_option("--out", "The folder for the runs, the study and best.yaml. Default: runs/NAME-sweep.")
    ] = None,
    trials: Annotated[int, option("--trials", "The study's total, over all workers and restarts.", min=1)] = 20,
    seeds: Annotated[int, option("--seeds", "Seeds that each trial trains, one after another.", min=1)] = 1,
    episodes: Annotated[int, option("--episodes", "New episodes that score each run.", min=1)] = 100,
    pruner: Annotated[str, option("--pruner", "median, halving, hyperband or none.")] = "median",
    sampler: Annotated[str, option("--sampler", "tpe or random.")] = "tpe",
    storage: Annotated[
        str | None, option("--storage", "A database for the study, in place of a file in --out.", metavar="URL")
    ] = None,
    study: Annotated[str | None, option("--study", "The study's name in --storage. Default: that of --out.")] = None,
    device: flags.Device = "auto",
) -> None:
    """Search for the config values that train best, with Optuna, and write the best config."""
    interrupt_on_signals()
    from covey.sweeps import sweeping

    sweeping.require_optuna()
    from common.config.sources import parse_assignments
    from covey.sweeps.space import parse_searches, read_rules

    try:
        sweeping.sweep(
            config,
            (read_rules(space) if space else {}) | parse_searches(searches or []),
            out,
            parse_assignments(assignments or []),
            trials=trials,
            seeds=seeds,
            episodes=episodes,
            pruner=pruner,
            sampler=sampler,
            storage=storage,
            study=study,
            device=device,
        )
    except KeyboardInterrupt:
        print("The same command carries on from here.", file=sys.stderr)
        raise


COMMANDS: dict[str, Callable[..., None]] = {"sweep": sweep}
