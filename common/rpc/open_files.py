"""Lets a server keep a connection open for each of thousands of actors."""

import logging
import sys

# macOS calls its hard limit infinite, and yet refuses a soft limit above the second of these.
_WANTED = (65_536, 10_240)

log = logging.getLogger(__name__)


def raise_open_file_limit() -> None:
    """Raises this process's limit on open files as far as it may. The usual 1,024 is full at 500 actors."""
    if sys.platform != "win32":  # there, sockets do not count as files
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in _WANTED:
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft == resource.RLIM_INFINITY or soft >= limit:
                return
            try:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            except (ValueError, OSError) as error:
                log.debug("cannot raise the limit on open files to %d: %s", limit, error)
            else:
                return


def open_file_limit() -> float:
    """Returns how many files and connections this process may have open."""
    if sys.platform != "win32":
        import resource

        soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != resource.RLIM_INFINITY:
            return soft
    return float("inf")
