"""What the evolver remembers of each process that has registered."""

from typing import Literal

from pydantic import BaseModel

Role = Literal["actor", "learner", "replay"]


class Process(BaseModel):
    """An actor, learner or replay server that has registered, with its placement and what it last reported."""

    incarnation: str
    """A random id, which is new each time the process starts."""
    role: Role
    id: str
    seed: int
    host: str
    pid: int
    machine: str
    address: str = ""
    shard: str = ""
    """The name of the data that a replay server holds."""
    revision: int = 0
    """The `config_revision` with which it registered."""
    certificate: str = ""
    """The certificate that a learner or replay server serves TLS with, as PEM."""
    invitation: str = ""
    """The name of the invitation that it joined with, or empty if it holds the run's token."""
    was_forgotten: bool = False
    """Whether it is back after the registry forgot it, so that the totals in its next heartbeat are not news."""
    alive: bool = True
    left: bool = False
    """Whether it announced its exit, as opposed to falling silent."""
    declared: bool = False
    """Whether an actor's environment has been found to match the run's."""
    member: int | None = None
    writes_to: str | None = None
    """The shard that an actor sends its steps to."""
    counters: dict[str, float] = {}
    inserted: dict[int, int] = {}
    gauges: dict[str, float] = {}
