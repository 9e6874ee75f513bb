"""Commands that serve until they are stopped."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from covey.commands import flags
from covey.commands.flags import option

if TYPE_CHECKING:
    from common.lifecycle import Lifecycle


@contextmanager
def _daemon(role: str, state_dir: Path | None = None) -> Iterator["Lifecycle"]:
    from common.errors import InputError
    from common.lifecycle import Lifecycle
    from common.logs import also_log_to, log_to_stderr

    life = Lifecycle()
    life.obey_signals()  # before the slow imports
    log_to_stderr()
    try:
        if state_dir:
            also_log_to(state_dir / f"{role}-{os.getpid()}.log")
    except OSError as error:
        raise InputError(f"cannot write in --state-dir {state_dir}: {error.strerror}") from error
    yield life
    if life.interrupted:
        raise typer.Exit(130)


def evolver(
    config: flags.OptionalConfig = None,
    assignments: flags.Set = None,
    run_dir: flags.RunDir = None,
    resume: flags.Resume = False,
    reload_network: flags.ReloadNetwork = False,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = flags.EVOLVER_PORT,
    dashboard_port: flags.DashboardPort = None,
    no_dashboard: Annotated[bool, option("--no-dashboard", "Serve no HTTP.")] = False,
) -> None:
    """Hold a run: its config, its directory and who does what."""
    with _daemon("evolver") as life:
        from common.config.layers import parse_assignments
        from evolver import daemon
        from evolver.preparation import plan_run

        plan = plan_run(config, parse_assignments(assignments or []), run_dir, resume, reload_network)
        outcome = daemon.run(life, plan, host, port, None if no_dashboard else _listen(host, dashboard_port))
        raise typer.Exit(130 if outcome == "interrupted" else 0)


def dashboard(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    host: flags.Host = "127.0.0.1",
    dashboard_port: flags.DashboardPort = None,
) -> None:
    """Open a finished run's dashboard."""
    with _daemon("dashboard") as life:
        from common.run_directory import RunDirectory
        from evolver.dashboard.server import show_directory

        show_directory(life, RunDirectory(run), _listen(host, dashboard_port))


def _listen(host: str, port: int | None) -> socket.socket:
    from common import rpc
    from common.errors import InputError

    try:
        return rpc.listen(host, 8080 if port is None else port)
    except InputError:
        if port is not None:
            raise
        return rpc.listen(host, 0)


def learner(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 0,
    device: flags.Device = "auto",
    network_file: Annotated[
        Path | None, option("--network-file", "This machine's copy of the run's network.file.")
    ] = None,
) -> None:
    """Train a policy on batches from replay, and serve it to actors."""
    with _daemon("learner", state_dir) as life:
        from common.errors import InputError
        from common.options import WorkerOptions

        try:
            from learner import daemon
        except ModuleNotFoundError as error:
            raise InputError(
                f"a learner needs {error.name}, which this install lacks; run: pip install covey"
            ) from error

        options = WorkerOptions(flags.evolver_address(evolver_host, evolver_port), state_dir, host, port)
        daemon.run(life, options, device, network_file)


def replay(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = 0,
) -> None:
    """Store the actors' experience, and serve batches of it to learners."""
    with _daemon("replay", state_dir) as life:
        from common.options import WorkerOptions
        from replay import daemon

        daemon.run(life, WorkerOptions(flags.evolver_address(evolver_host, evolver_port), state_dir, host, port))


def actor(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    copies: Annotated[
        int | None, option("--copies", "Copies of the environment, in place of env.copies.", min=1, max=4096)
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "Exploration noise, in place of actor.noise.", min=0, max=100)
    ] = None,
) -> None:
    """Run environments with the latest policy, and evaluate it when asked."""
    if noise is not None and not noise >= 0:
        raise typer.BadParameter("--noise must be a number")
    with _daemon("actor", state_dir) as life:
        from actor import daemon
        from common.options import WorkerOptions

        daemon.run(life, WorkerOptions(flags.evolver_address(evolver_host, evolver_port), state_dir), copies, noise)


COMMANDS: dict[str, Callable[..., None]] = {
    "evolver": evolver,
    "learner": learner,
    "replay": replay,
    "actor": actor,
    "dashboard": dashboard,
}
