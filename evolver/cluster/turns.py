"""The turns of a deterministic run, in which nothing depends on which process is faster.

In a turn, each actor plays one version of the policy and sends one message. Replay stores these in the actors' order,
and the learner then makes every update that is due. Each process reports the turn when it has done its part. Only
between turns does the evolver evaluate, change the lesson, move a schedule or stop.
"""

from collections.abc import Callable

from common.config import Config
from common.v1 import evolver_pb2 as pb
from common.v1.data_pb2 import PolicyVersion
from evolver.cluster.placement import shards_of
from evolver.curriculum import Curriculum
from evolver.storage.state import Process, RunState


class Turns:
    """Begins each turn, and says when it is over. If the processes change, it gives the turn up and calls `warn`."""

    def __init__(self, state: RunState, config: Config, curriculum: Curriculum, warn: Callable[[str], None]) -> None:
        self._state = state
        self._actor_count = config.actor.count
        self._curriculum = curriculum
        self._warn = warn
        self._turn = pb.Turn()
        self._players: list[str] = []  # the incarnations in the turn, the actors first
        self._finished: dict[str, int] = {}  # the last turn that each process has reported
        self._version = PolicyVersion()
        self._episodes: dict[str, list[pb.Episodes]] = {}
        self._warned_in = 0
        self._frozen: dict[str, pb.Orders] = {}
        if state.env_steps:
            warn("a resumed run is not repeatable, since the environments start new episodes")

    @property
    def is_under_way(self) -> bool:
        """Whether some process has yet to do its part in the current turn."""
        return any(self._finished[each] < self._turn.number for each in self._players)

    @property
    def has_its_processes(self) -> bool:
        """Whether the processes with which the current turn began are all still there."""
        return self._players == self._cast()

    @property
    def lacks_actors(self) -> bool:
        """Whether the run is waiting for more actors to join."""
        return sum(actor.declared for actor in self._state.live("actor")) < self._actor_count

    def hear(self, process: Process, beat: pb.Heartbeat) -> None:
        """Notes how far a process has come, and holds an actor's episodes until the turn is over."""
        self._finished[process.incarnation] = beat.turn
        if process.role == "learner" and process.member is not None:
            self._version.CopyFrom(beat.version)
        if process.incarnation in self._players and beat.episodes.lessons:
            self._episodes.setdefault(process.incarnation, []).append(beat.episodes)

    def note_absences(self) -> None:
        """Warns if the learner or the replay server has gone in mid-turn, since the updates still due are then lost.

        An actor that is only silent for a while changes nothing.
        """
        players = (self._state.processes.get(each) for each in self._players)
        gone = [each.id for each in players if each and each.role != "actor" and not each.alive]
        if gone and self._warned_in != self._turn.number:
            self._warned_in = self._turn.number
            self._warn(f"{gone[0]} is away in mid-turn, so from here on the run is not repeatable")

    def conclude(self) -> None:
        """Gives the curriculum the episodes of the turn that is over, in the actors' order."""
        for player in self._players:
            for episodes in self._episodes.pop(player, ()):
                self._curriculum.hear(0, episodes)

    def begin(self) -> None:
        """Begins the next turn, if every process is ready for it. A turn whose processes were replaced is given up."""
        cast = self._cast()
        if not cast or (cast == self._players and self.is_under_way):
            return
        number = max(self._turn.number, *(self._finished[each] for each in cast)) + 1
        if self._players and cast != self._players:
            if self._warned_in != self._turn.number:
                self._warn("a process was replaced, so from here on the run is not repeatable")
            self._episodes = {}
            number += 1  # actors may have sent messages for the next turn, from the places that they had
        self._players = cast
        self._finished = {each: self._finished[each] for each in cast}
        self._frozen = {}
        self._turn = pb.Turn(number=number, version=self._version, actors=self._actor_count)

    def add_to(self, orders: pb.Orders, process: Process) -> None:
        """Puts the turn in a process's orders, with the hyperparameters that held when the turn began."""
        if process.incarnation not in self._players:
            return
        orders.turn.CopyFrom(self._turn)
        if process.role == "actor":
            orders.turn.place = self._players.index(process.incarnation)
        first = self._frozen.setdefault(process.incarnation, orders)
        if first is not orders and orders.HasField("actor"):
            orders.actor.noise = first.actor.noise
        elif first is not orders and orders.HasField("learner"):
            orders.learner.ClearField("current")
            orders.learner.current.update(first.learner.current)

    def _cast(self) -> list[str]:
        """Gives the processes that a turn needs, or none until they are all there and have been heard from."""
        state = self._state
        members = state.training_members()
        if not members or self._version.epoch != members[0].epoch:
            return []
        actors = [actor for actor in state.live("actor") if actor.member is not None]
        servers = list(shards_of(state, members[0].table).values())
        cast = [each.incarnation for each in (*actors, *servers, state.learner_of(members[0])) if each]
        is_whole = len(actors) == self._actor_count and len(servers) == 1
        return cast if is_whole and all(each in self._finished for each in cast) else []
