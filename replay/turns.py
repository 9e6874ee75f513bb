"""Keeps a table's inserts and samples in the order that a deterministic run's turns give them."""

from collections.abc import Callable

from common.v1 import evolver_pb2
from common.v1 import replay_pb2 as pb


class TurnOrder:
    """Within a turn, the actors insert one after another, and then the learner reads all that is due.

    It calls `on_finished` once the learner's next request has brought its last priorities.
    """

    def __init__(self, on_finished: Callable[[], None]) -> None:
        self.finished = 0
        """The last turn that is over."""
        self._on_finished = on_finished
        self._turn = evolver_pb2.Turn()
        self._next_place = 0
        self._is_read = False

    def follow(self, turn: evolver_pb2.Turn) -> None:
        """Takes the turn from new orders."""
        if turn.number > self._turn.number:
            self._turn = turn
            self._next_place = 0
            self._is_read = False

    def may_insert(self, request: pb.InsertRequest) -> bool:
        """Says whether it is this actor's place. A message of a turn that was given up may always be stored."""
        return (request.turn, request.place) <= (self._turn.number, self._next_place)

    def note_insert(self, request: pb.InsertRequest) -> None:
        """Moves on to the next actor after this one's last message."""
        if request.ends_turn and (request.turn, request.place) == (self._turn.number, self._next_place):
            self._next_place += 1

    def may_sample(self) -> bool:
        """Says whether every actor has inserted, and the learner has more to read."""
        return 0 < self._turn.actors == self._next_place and not self._is_read

    def note_request(self, request: pb.SampleRequest) -> None:
        """Notes that the learner has asked again, and so has trained on all that it has had."""
        if request.turn < self._turn.number:
            self._is_read = False  # the last reply may have been lost with a connection, and is then given again
        elif self.finished != self._turn.number:
            self.finished = self._turn.number
            self._on_finished()

    def mark(self, reply: pb.SampleReply, is_last: bool) -> None:
        """Puts the turn in a reply to the learner."""
        self._is_read = is_last
        reply.turn = self._turn.number
        reply.ends_turn = is_last
