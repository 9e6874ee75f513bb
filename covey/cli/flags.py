"""Arguments and options that several commands take."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from common.errors import InputError
from common.files import user_path
from common.rpc import ports

EVOLVER_PORT = ports.EVOLVER_PORT


def option(flag: str, help: str, **keywords: Any) -> Any:
    """Declares an option that can also be given as a COVEY_* environment variable."""
    return typer.Option(flag, help=help, envvar=f"COVEY_{flag[2:].upper().replace('-', '_')}", **keywords)


def path_option(flag: str, help: str) -> Any:
    """Declares an option that takes a path. Its `~` is expanded, and a path that cannot be used is refused."""
    return option(flag, help, callback=_path)


def path_argument(metavar: str, help: str) -> Any:
    """Declares an argument that takes a path, which is treated as in `path_option`."""
    return typer.Argument(metavar=metavar, help=help, callback=_path)


def _path(given: Path | None) -> Path | None:
    return None if given is None else user_path(given)


def allow_option(what: str) -> Any:
    """Declares `--allow`. Its variable is read by `allowed`, since Typer would split a path at its spaces."""
    return typer.Option(
        "--allow",
        metavar="PATTERN",
        help=f"{what} May be repeated, and may hold *. Default: COVEY_ALLOW, with commas between, or else any.",
    )


def allowed(given: list[str] | None) -> tuple[str, ...]:
    """Returns the patterns of `--allow`, or else those of COVEY_ALLOW."""
    variable = os.environ.get("COVEY_ALLOW", "")
    patterns = [each.strip() for value in given or ([variable] if variable else []) for each in value.split(",")]
    if not all(patterns):
        raise InputError("--allow (or COVEY_ALLOW) has an empty pattern")
    return tuple(patterns)


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name.strip().lower()):
        raise typer.BadParameter(f"{name!r} is not auto, cpu, cuda or cuda:N")
    return name.strip().lower()


_CONFIG = typer.Argument(
    metavar="CONFIG", envvar="COVEY_CONFIG", help="A YAML file, a preset's name or an environment id."
)
Config = Annotated[str, _CONFIG]
OptionalConfig = Annotated[str | None, _CONFIG]
Run = Annotated[Path, path_argument("RUN", "A run directory, or a checkpoint file.")]
Set = Annotated[list[str] | None, option("--set", "Override a config key. May be repeated.", metavar="KEY=VALUE")]
RunDir = Annotated[Path | None, path_option("--run-dir", "Where the run is kept. Default: runs/NAME-TIME.")]
Resume = Annotated[bool, option("--resume", "Carry on with the run in --run-dir, or with CONFIG's newest in runs/.")]
ReloadNetwork = Annotated[
    bool, option("--reload-network", "On resume, read network.file again instead of the run's copy.")
]
ReloadAlgorithm = Annotated[
    bool, option("--reload-algorithm", "On resume, read algorithm.file again instead of the run's copy.")
]
Device = Annotated[str, option("--device", "auto, cpu, cuda or cuda:N.", callback=_device)]
Which = Annotated[str, option("--checkpoint", "best, latest or a step.")]
Policy = Annotated[str | None, option("--policy", "One of a game's trained policies, by name.", metavar="NAME")]
Sample = Annotated[
    bool | None,
    typer.Option(
        "--sample/--no-sample",
        help="Sample actions, or take the likeliest. Default: sample only after self-play with hidden moves or chance.",
        envvar="COVEY_SAMPLE",
        show_default=False,
    ),
]
TaskSet = Annotated[
    list[str] | None,
    typer.Option("--set", help="Change a key of env or evaluation. May be repeated.", metavar="KEY=VALUE"),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
EvolverHost = Annotated[str, option("--evolver-host", "The evolver's machine.")]
EvolverPort = Annotated[int, option("--evolver-port", "Its port.", min=1, max=65535)]
Host = Annotated[str, option("--host", "The address to listen on.")]
Port = Annotated[int, option("--port", "The port to listen on; 0 takes a free one.", min=0, max=65535)]
DashboardPort = Annotated[
    int | None,
    option(
        "--dashboard-port", "The dashboard's port. Default: 8080, or a free one if that is taken.", min=0, max=65535
    ),
]
StateDir = Annotated[
    Path | None, path_option("--state-dir", "Where this process keeps its log and snapshots. Replicas may share it.")
]
WorkerHost = Annotated[
    str | None, option("--host", "The address to listen on. Default: loopback if the evolver is there, or else all.")
]
Advertise = Annotated[
    str | None, option("--advertise", "HOST or HOST:PORT at which others reach it. Default: where the evolver sees it.")
]
TokenFile = Annotated[Path | None, path_option("--token-file", "A file with the run's token, in place of COVEY_TOKEN.")]
CreateToken = Annotated[
    bool, option("--create-token", "Make --token-file if it is missing and COVEY_TOKEN is not set.")
]
Tls = Annotated[
    str | None,
    option("--tls", "With auto, use only TLS. A server then makes and keeps its own certificate.", metavar="auto|off"),
]
TlsDir = Annotated[
    Path | None, path_option("--tls-dir", "Use TLS, with the files that `covey certs` or `--tls auto` makes there.")
]
Insecure = Annotated[bool, option("--insecure", "Listen beyond loopback without a token.")]
Editor = Annotated[bool, option("--editor", "Wait for the Unity editor's Play button, instead of starting a build.")]
UnityPath = Annotated[Path | None, path_option("--unity-path", "This machine's Unity build, in place of env.path.")]
Dump = Annotated[Path | None, path_option("--dump", "At the end, write the replay table to this safetensors file.")]
