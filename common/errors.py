"""Defines the failures that are shown as one message, without a traceback."""

import difflib
from collections.abc import Iterable

DIVERGED = "training diverged"
"""Begins the message of a run whose numbers are no longer finite. It crosses processes as text."""


class CoveyError(Exception):
    """The base of Covey's errors. A command prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(CoveyError):
    """Something the user gave is wrong: a config, a flag, a path or an environment."""

    exit_status = 2


class RunError(CoveyError):
    """The run cannot go on, though its input looked right."""


class MessageError(CoveyError):
    """A message from another process is malformed, or does not fit this run."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns the end of an error message, which names the nearest choice if one is near, or else lists them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return f"choose from {', '.join(by_lower_case.values())}"


def shorten(text: str, limit: int = 100) -> str:
    """Cuts the middle out of a long text, so that a message that quotes a user's input stays readable."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[-(limit // 2) :]}"
