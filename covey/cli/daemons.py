"""Commands that serve until they are stopped."""

import logging
import math
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError
from common.files import path_from_variable
from common.process.lifecycle import Lifecycle
from common.process.logs import also_log_to, log_to_stderr
from common.process.start_up import without_garbage_collection
from common.rpc.auth import Security
from covey.cli import flags
from covey.cli.connecting import for_serving
from covey.cli.flags import option, path_argument, path_option
from covey.cli.results import MoreRuns

if TYPE_CHECKING:
    from common.rpc.options import WorkerOptions

_DASHBOARD_PORT = 8080


@contextmanager
def _daemon() -> Iterator[Lifecycle]:
    life = Lifecycle()
    life.obey_signals()  # before the slow imports
    log_to_stderr()
    yield life
    if life.interrupted:
        raise typer.Exit(130)


@contextmanager
def _worker(
    role: str, evolver_host: str, evolver_port: int, state_dir: Path | None, security: Security
) -> Iterator[tuple[Lifecycle, "WorkerOptions"]]:
    with _daemon() as life, ExitStack() as cleanup:
        with without_garbage_collection():
            from common.rpc.options import WorkerOptions, with_port

        if state_dir:
            from common.process.state_dir import claimed

            state_dir = cleanup.enter_context(claimed(state_dir, role))
            also_log_to(state_dir / f"{role}.log")
        yield life, WorkerOptions(with_port(evolver_host, evolver_port), security, state_dir)


@contextmanager
def _importing(life: Lifecycle) -> Iterator[None]:
    life.nothing_to_save.set()
    try:
        with without_garbage_collection():
            yield
    finally:
        life.nothing_to_save.clear()


def _listen_for_dashboard(host: str, port: int | None) -> socket.socket:
    from common.rpc.server import listen

    try:
        return listen(host, _DASHBOARD_PORT if port is None else port)
    except InputError:
        if port is not None:
            raise
        return listen(host, 0)


def evolver(
    config: flags.OptionalConfig = None,
    assignments: flags.Set = None,
    run_dir: flags.RunDir = None,
    resume: flags.Resume = False,
    carry_on: Annotated[
        bool, option("--continue", "Resume if there is an unfinished run, and otherwise start one.")
    ] = False,
    reload_network: flags.ReloadNetwork = False,
    reload_algorithm: flags.ReloadAlgorithm = False,
    host: flags.Host = "127.0.0.1",
    port: flags.Port = flags.EVOLVER_PORT,
    dashboard_port: flags.DashboardPort = None,
    no_dashboard: Annotated[bool, option("--no-dashboard", "Serve no HTTP.")] = False,
    linger: Annotated[int, option("--linger", "Seconds to stay after the end, to send latecomers away.", min=0)] = 0,
    token_file: flags.TokenFile = None,
    create_token: flags.CreateToken = False,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
    insecure: flags.Insecure = False,
) -> None:
    """Hold a run: its config, its directory and who does what."""
    security = Security.load(token_file, tls_dir, insecure, create_token, tls)
    security.check_host(host)
    with _daemon() as life:
        with _importing(life):
            from common.config.sources import parse_assignments
            from common.runs.directory import user_run_path
            from evolver import daemon
            from evolver.listening import EvolverOptions
            from evolver.storage.planning import plan_run
            from evolver.storage.run_names import find_unfinished

        if run_dir:
            run_dir = user_run_path(run_dir)
        if carry_on and config and (unfinished := find_unfinished(config, run_dir)):
            run_dir = unfinished
            resume = True
        overrides = parse_assignments(assignments or [])
        plan = plan_run(config, overrides, run_dir, resume, reload_network, reload_algorithm)
        if plan.config.demonstrations.path:
            with _importing(life):
                from covey.demonstrations.for_runs import add_demonstrations

                add_demonstrations(plan, spec=None)
        security = for_serving(security, token_file, plan.directory.path)
        listener = None if no_dashboard else _listen_for_dashboard(host, dashboard_port)
        if create_token and token_file and token_file.exists():
            logging.getLogger("evolver").info("workers and the dashboard need the token in %s", token_file)
        outcome = daemon.run(life, plan, EvolverOptions(host, port, listener, security, linger))
        if outcome != "interrupted":
            life.interrupted = False  # a signal that came after the end changed nothing


def learner(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    host: flags.WorkerHost = None,
    port: flags.Port = 0,
    advertise: flags.Advertise = None,
    device: flags.Device = "auto",
    network_file: Annotated[
        Path | None, path_option("--network-file", "This machine's copy of the run's network.file.")
    ] = None,
    algorithm_file: Annotated[
        Path | None, path_option("--algorithm-file", "This machine's copy of the run's algorithm.file.")
    ] = None,
    allow: Annotated[
        list[str] | None, flags.allow_option("A file or folder that the evolver may name as a network or algorithm.")
    ] = None,
    token_file: flags.TokenFile = None,
    create_token: flags.CreateToken = False,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
    insecure: flags.Insecure = False,
) -> None:
    """Train a policy on batches from replay, and serve it to actors."""
    security = Security.load(token_file, tls_dir, insecure, create_token, tls)
    security = for_serving(security, token_file, reads_invitations=False)
    patterns = flags.allowed(allow)
    path_from_variable("COVEY_CACHE_DIR")  # so that a bad one is refused before the learner joins a run
    with _worker("learner", evolver_host, evolver_port, state_dir, security) as (life, options):
        options = replace(options, host=host, port=port, advertise=advertise)
        security.check_host(options.listening_host)
        try:
            with _importing(life):
                from learner import daemon
        except ModuleNotFoundError as error:
            raise InputError(f"a learner needs {error.name}, but this is an install for actors") from error
        daemon.run(life, options, device, network_file, algorithm_file, allow=patterns)


def replay(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    host: flags.WorkerHost = None,
    port: flags.Port = 0,
    advertise: flags.Advertise = None,
    dump: flags.Dump = None,
    start_from: Annotated[
        Path | None, path_option("--start-from", "This machine's copy of a dump, in place of replay.start_from.")
    ] = None,
    token_file: flags.TokenFile = None,
    create_token: flags.CreateToken = False,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
    insecure: flags.Insecure = False,
) -> None:
    """Store the actors' experience, and serve batches of it to learners."""
    security = Security.load(token_file, tls_dir, insecure, create_token, tls)
    security = for_serving(security, token_file, reads_invitations=False)
    with _worker("replay", evolver_host, evolver_port, state_dir, security) as (life, options):
        with _importing(life):
            from replay import daemon

        daemon.run(life, replace(options, host=host, port=port, advertise=advertise), dump, start_from)


def actor(
    evolver_host: flags.EvolverHost = "localhost",
    evolver_port: flags.EvolverPort = flags.EVOLVER_PORT,
    state_dir: flags.StateDir = None,
    copies: Annotated[
        int | None, option("--copies", "Copies of the environment, in place of env.copies.", min=1, max=65_536)
    ] = None,
    noise: Annotated[
        float | None, option("--noise", "Exploration noise, in place of actor.noise.", min=0, max=100)
    ] = None,
    threads: Annotated[
        int | None, option("--threads", "Threads that run the policy, in place of actor.threads.", min=1, max=1024)
    ] = None,
    device: Annotated[
        str | None,
        # COVEY_DEVICE is the learner's, and the actors that start beside it inherit that variable.
        typer.Option("--device", help="cpu or cuda, in place of actor.device.", envvar="COVEY_ACTOR_DEVICE"),
    ] = None,
    unity_path: flags.UnityPath = None,
    editor: flags.Editor = False,
    player_logs: Annotated[
        Path | None, path_option("--player-logs", "A folder for Unity players' logs. Default: --state-dir.")
    ] = None,
    allow: Annotated[
        list[str] | None, flags.allow_option("An environment id, module, folder or program that the evolver may name.")
    ] = None,
    token_file: flags.TokenFile = None,
    create_token: flags.CreateToken = False,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
) -> None:
    """Run environments with the latest policy, and evaluate it when asked."""
    if noise is not None and math.isnan(noise):
        raise typer.BadParameter("--noise must be a number")
    if device not in (None, "cpu", "cuda"):
        raise InputError("--device must be cpu or cuda; CUDA_VISIBLE_DEVICES chooses among several GPUs")
    patterns = flags.allowed(allow)
    security = Security.load(token_file, tls_dir, create=create_token, tls=tls)
    with _worker("actor", evolver_host, evolver_port, state_dir, security) as (life, options):
        with _importing(life):
            from actor import daemon

        own = daemon.ActorOptions(copies, noise, unity_path, editor, player_logs, patterns, threads, device)
        daemon.run(life, options, own)


def dashboard(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run, or a folder of runs. Give as many as you like.")],
    more: MoreRuns = None,
    host: flags.Host = "127.0.0.1",
    dashboard_port: flags.DashboardPort = None,
    token_file: flags.TokenFile = None,
    tls: flags.Tls = None,
    tls_dir: flags.TlsDir = None,
    insecure: flags.Insecure = False,
) -> None:
    """Open the dashboard of one run, or of several with their curves overlaid."""
    security = for_serving(Security.load(token_file, tls_dir, insecure, tls=tls), token_file)
    security.check_host(host)
    with _daemon() as life:
        from common.runs.directory import RunDirectory, user_run_path
        from covey.comparison.differences import config_differences
        from covey.comparison.finding import find_runs
        from covey.saved_run import is_run
        from evolver.dashboard.server import show_directories

        paths = [user_run_path(path) for path in (run, *(more or []))]
        if not all(map(is_run, paths)):
            found, without_runs = find_runs(paths)
            for path in without_runs:
                print(f"warning: {path} holds no run, and is left out", file=sys.stderr)
            paths = [each.path for each in found.values()]
        directories = [RunDirectory(path) for path in paths]
        show_directories(life, directories, _listen_for_dashboard(host, dashboard_port), security, config_differences)


def certs(
    folder: Annotated[Path, path_argument("DIR", "Where to write them.")] = Path("certs"),
    hosts: Annotated[
        list[str] | None, typer.Option("--name", help="A name or address at which browsers open the dashboard.")
    ] = None,
) -> None:
    """Make a cluster's TLS certificates."""
    from covey.cli.certificates import write_certificates

    write_certificates(folder, hosts or [])
    print(f"Give every process --tls-dir {folder}. Actors need only its ca.pem.")


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (evolver, learner, replay, actor, dashboard, certs)
}
