"""The command line. Commands import what they need when they run, so that `--help` is quick."""

from typing import Annotated

import typer

from covey.cli import control, daemons, demonstrations, local, results, sweeps

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for _panel, _commands in {
    "On this machine": local.COMMANDS | demonstrations.COMMANDS | sweeps.COMMANDS | results.COMMANDS,
    "Processes of a cluster": daemons.COMMANDS,
    "A run that is going": control.COMMANDS,
}.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"covey {version('covey')}")
        raise typer.Exit


@app.callback()
def _covey(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Distributed reinforcement learning over gRPC. Try: covey train pendulum"""
