"""The lines by which a tracker's process and the evolver talk."""

import json
from typing import Literal, NamedTuple, Self

FINISH = b"finish\n"
"""The evolver writes this to the process's standard input, once summary.json is there."""

_MARK = "covey-report "

Kind = Literal["loaded", "progress", "news", "trouble", "caught up", "done"]


class Report(NamedTuple):
    """One line from a tracker's process. It shares standard output with whatever the tracker's client prints."""

    kind: Kind
    text: str = ""

    def to_line(self) -> str:
        """Gives the report on a line of its own, even if the client has left one unfinished."""
        return f"\n{_MARK}{json.dumps(self)}\n"

    @classmethod
    def from_line(cls, line: str) -> Self | None:
        """Gives the report that a line holds, or None if the line is the client's."""
        return cls(*json.loads(line.removeprefix(_MARK))) if line.startswith(_MARK) else None
