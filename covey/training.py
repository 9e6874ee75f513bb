"""Implements `covey train`, which runs a whole cluster on this machine."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from common.config.sources import ConfigSource
from common.data.sizes import check_table_fits
from common.errors import InputError
from common.files import check_writable, path_from_variable, user_path
from common.rpc.server import listen
from common.runs.directory import RunDirectory, user_run_path
from common.runs.summary import Summary
from common.runs.user_files import named_files
from covey.local.inspection import check_environment, check_start, check_user_code
from covey.local.launcher import Launcher
from covey.local.objects import Namer, pack_for_actors
from covey.local.supervisor import Supervisor
from covey.output.display import Progress
from evolver.storage.planning import plan_run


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
) -> Summary:
    """Trains until the config's stop condition. Raises InputError for bad input, and RunError if a process fails.

    `config` is a YAML file, a preset's name, a mapping, or an environment: its id, its class or a function that makes
    it. `overrides` has dotted keys.
    On KeyboardInterrupt the run is checkpointed and stopped before the interrupt goes on.
    `quiet` prints nothing. Without `advice`, the output does not end with the command that comes next.
    """
    flags = {key: value for key, value in {"actor.count": actors, "seed": seed}.items() if value is not None}
    folder = None if run_dir is None else user_run_path(run_dir)
    dump_file = user_path(dump) if dump else None
    path_from_variable("COVEY_CACHE_DIR")  # the learner would refuse a bad one only after the run was written
    namer = Namer()
    source = namer.in_source(config)
    given = namer.in_mapping({**(overrides or {}), **flags})
    if namer.folders:
        given.setdefault("env.import_path", list(dict.fromkeys(namer.folders)))
    plan = plan_run(source, given, folder, resume, reload_network, reload_algorithm)
    handed = pack_for_actors(plan.config)
    if layout := check_environment(plan.config):
        plan.check_spec(layout.spec)
        check_table_fits(plan.config, layout, tables=plan.config.evolution.tables)
    elif max(plan.config.actor.count, plan.config.evolution.tables) > 1:
        raise InputError("the Unity editor is one instance, so it serves one actor and one member")
    if not resume:
        check_start(plan.config, layout)
    if plan.user_files:
        kept = named_files(plan.config).keys() - plan.user_files.keys()
        check_user_code(plan.config, layout, {part: plan.directory.user_file(part) for part in kept})
    if dump_file:
        check_writable(dump_file)
    if dashboard_port:
        listen("127.0.0.1", dashboard_port).close()
    plan.write()
    before = _progress_so_far(plan.directory)
    plan.directory.summary.unlink(missing_ok=True)
    with closing(Launcher(plan.directory.logs)) as launcher, closing(Progress(quiet, advice)) as progress:
        for note in plan.resolved.notes:
            progress.say(note)
        summary = Supervisor(plan, launcher, progress, device, dashboard_port, dump_file, handed).run()
        if summary.status in ("solved", "finished") and (summary.env_steps, summary.updates) == before:
            change = "--set stop.return=null" if summary.status == "solved" else "a higher limit under stop"
            progress.say(
                f"The run had already met its stop condition. To train further, resume with {change}.", "yellow"
            )
        return summary


def _progress_so_far(directory: RunDirectory) -> tuple[int, int] | None:
    """Gives the steps and updates with which a run last ended, or None if it has no readable summary."""
    try:
        summary = Summary.read(directory)
    except (OSError, ValueError):
        return None  # a new run has none, and a resumed one writes it anew
    return summary.env_steps, summary.updates
