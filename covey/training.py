"""Implements `covey.train` and `covey.start`, which run a whole cluster on this machine."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from common.config.sources import ConfigSource
from common.data.game import GameSpec
from common.data.layout import Layout
from common.data.sizes import check_table_fits, table_bytes
from common.errors import InputError, suggest
from common.files import check_writable, path_from_variable, user_path
from common.process.streams import print_any_text
from common.rpc.server import listen
from common.runs.directory import user_run_path
from common.runs.summary import Summary
from common.runs.user_files import named_files
from covey.callbacks import Callbacks, checked
from covey.local.inspection import check_start, check_user_code, inspect_training
from covey.local.launcher import Launcher
from covey.local.objects import Namer, pack_for_actors
from covey.local.running import LocalRun, run_to_the_end, start_in_background
from covey.local.supervisor import Supervisor
from covey.output.display import Progress, in_notebook
from covey.output.notebook import NotebookProgress
from covey.script_environments import pack_for_a_new_run, remember_objects
from evolver.storage.planning import Plan, plan_run


def train(
    config: ConfigSource | Callable[..., Any] | None = None,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    actors: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    reload_network: bool = False,
    reload_algorithm: bool = False,
    device: str = "auto",
    dashboard_port: int | None = None,
    dump: str | Path | None = None,
    quiet: bool = False,
    advice: bool = True,
    callbacks: Callbacks = None,
) -> Summary:
    """Trains until the config's stop condition. Raises InputError for bad input, and RunError if a process fails.

    `config` is a YAML file, a preset's name, a mapping, or an environment: its id, its class or a function that makes
    it. `overrides` has dotted keys. The other arguments up to `dump` are the flags of `covey train`.
    `quiet` prints nothing. Without `advice`, the output does not end with the command that comes next.

    Each of the `callbacks` is called with each `Event`, in order, on the calling thread. Training never waits for
    them. If one raises, or on KeyboardInterrupt, the run is checkpointed and stopped before the exception goes on.
    """
    listed = checked(callbacks)
    supervisor = _prepare(
        config,
        run_dir,
        overrides,
        actors=actors,
        seed=seed,
        resume=resume,
        reload_network=reload_network,
        reload_algorithm=reload_algorithm,
        device=device,
        dashboard_port=dashboard_port,
        dump=dump,
        quiet=quiet,
        advice=advice,
    )
    return run_to_the_end(supervisor, listed)


def start(
    config: ConfigSource | Callable[..., Any] | None = None,
    run_dir: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    callbacks: Callbacks = None,
    **options: Any,
) -> LocalRun:
    """Starts a run in the background, and returns its handle once the evolver answers.

    It takes the arguments of `train`. The callbacks are called on a thread of their own. If this program exits first,
    the run is checkpointed and stopped.
    """
    known = inspect.signature(train).parameters
    if unknown := min(options.keys() - known.keys(), default=None):
        raise TypeError(f"covey.start has no argument {unknown!r}; {suggest(unknown, known)}")
    listed = checked(callbacks)
    return start_in_background(_prepare(config, run_dir, overrides, **options, in_background=True), listed)


def _prepare(
    config: ConfigSource | Callable[..., Any] | None,
    run_dir: str | Path | None,
    overrides: Mapping[str, Any] | None,
    *,
    actors: int | None = None,
    seed: int | None = None,
    resume: bool = False,
    reload_network: bool = False,
    reload_algorithm: bool = False,
    device: str = "auto",
    dashboard_port: int | None = None,
    dump: str | Path | None = None,
    quiet: bool = False,
    advice: bool = True,
    in_background: bool = False,
) -> Supervisor:
    """Checks all that can be checked, and then writes the run's directory. It starts no process."""
    if isinstance(run_dir, Mapping):
        raise InputError("the second argument is run_dir; give the config's keys as overrides=")
    flags = {key: value for key, value in {"actor.count": actors, "seed": seed}.items() if value is not None}
    folder = None if run_dir is None else user_run_path(run_dir)
    dump_file = user_path(dump) if dump else None
    path_from_variable("COVEY_CACHE_DIR")  # the learner would refuse a bad one only after the run was written
    namer = Namer()
    source = namer.in_source(config)
    given = namer.in_mapping({**(overrides or {}), **flags})
    if namer.folders:
        given.setdefault("env.import_path", list(dict.fromkeys(namer.folders)))
    if namer.has_pettingzoo:
        given.setdefault("env.kind", "pettingzoo")
    plan = plan_run(source, given, folder, resume, reload_network, reload_algorithm)
    handed = pack_for_actors(plan.config) if resume else pack_for_a_new_run(plan.config)
    remember_objects(plan.config)
    game = _check(plan, resume)
    if dump_file:
        check_writable(dump_file)
    if dashboard_port:
        listen("127.0.0.1", dashboard_port).close()
    plan.write()
    print_any_text(may_recode=False)
    is_drawn = in_notebook() and not quiet
    progress = NotebookProgress(advice) if is_drawn else Progress(quiet, advice, in_background)
    # The order of a set of strings, as in an environment's own code, would otherwise differ from process to process.
    launcher = Launcher(plan.directory.logs, {"PYTHONHASHSEED": "0"} if plan.config.deterministic else {})
    return Supervisor(plan, launcher, progress, device, dashboard_port, dump_file, handed, game)


def _check(plan: Plan, resume: bool) -> GameSpec | None:
    """Tries the environment and the user's code. It returns the spec of a game that could be opened."""
    run = plan.config
    game, trainings = inspect_training(run)
    if game:
        plan.check_game(game)
    tables = run.tables_per_policy
    promised = 0
    for config, layout in trainings:
        if config.demonstrations.path:
            from covey.demonstrations.for_runs import add_demonstrations

            spec = add_demonstrations(plan, layout.spec if layout else None)
            layout = layout or (Layout.of(config, spec) if config.is_offline else None)
        if layout:
            if not game:
                plan.check_spec(layout.spec)
            check_table_fits(config, layout, promised, tables)
            promised += tables * table_bytes(config, layout)
        elif max(run.actor.count, run.evolution.tables) > 1:
            raise InputError("the Unity editor is one instance, so it serves one actor and one member")
        if not resume:
            check_start(config, layout)
        if plan.user_files:
            kept = named_files(config).keys() - plan.user_files.keys()
            check_user_code(config, layout, {part: plan.directory.user_file(part) for part in kept})
    return game
