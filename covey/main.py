"""Holds the entry points of the installed commands."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

from covey.name_clashes import refuse_name_clashes


def covey(*command: str) -> None:
    """Runs the command line, with `command` put before the process's arguments. A CoveyError becomes one message."""
    try:
        refuse_name_clashes()
    except ImportError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    # Libraries read these as they load. Their pools would otherwise each take every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if "learner" not in (command or sys.argv[1:2]):
        os.environ.setdefault("OMP_NUM_THREADS", "1")

    from common.errors import CoveyError
    from common.process import start_up
    from common.process.lifeline import lifeline
    from common.process.streams import print_any_text
    from covey.cli import app

    start_up.is_command = True
    print_any_text()
    _show_own_warnings_plainly()
    arguments = [*command, *sys.argv[1:]]
    del sys.argv[1:]  # an environment may parse them as its own
    try:
        app(arguments, prog_name="covey")
    except CoveyError as error:
        lifeline.report("error", str(error))
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _show_own_warnings_plainly() -> None:
    """A line of Covey's source means nothing to the user of a command. Other code's warnings keep theirs."""
    usual = warnings.formatwarning

    def plain(message: object, category: type[Warning], filename: str, *rest: Any) -> str:
        if Path(filename).is_relative_to(Path(__file__).parent):
            return f"warning: {message}\n"
        return usual(str(message), category, filename, *rest)

    warnings.formatwarning = plain  # type: ignore[assignment]


def actor() -> None:
    """Runs `covey actor`, as the `actor` command."""
    covey("actor")


def evolver() -> None:
    """Runs `covey evolver`, as the `evolver` command."""
    covey("evolver")


def learner() -> None:
    """Runs `covey learner`, as the `learner` command."""
    covey("learner")


def replay_server() -> None:
    """Runs `covey replay`, as the `replay-server` command."""
    covey("replay")
