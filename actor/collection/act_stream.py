"""One connection's requests for actions, of which several may be on their way at once."""

import threading
from collections import deque
from collections.abc import Iterator

from common.rpc.outbox import Outbox
from common.v1.learner_pb2 import ActReply, ActRequest


class Call:
    """One request, and in time its reply."""

    def __init__(self, request: ActRequest) -> None:
        self.request = request
        self.reply: ActReply | None = None
        self.sent = threading.Event()
        self.over = threading.Event()
        """Set once the reply has come, or the connection has broken."""

    @property
    def is_lost(self) -> bool:
        """Whether no reply will come."""
        return self.over.is_set() and self.reply is None


class ActStream:
    """Matches replies with requests, by their order. The acting thread adds calls, and gRPC's threads do the rest.

    It has no bound of its own. The acting thread waits for a reply after every call or two.
    """

    def __init__(self) -> None:
        self._outbox: Outbox[Call] = Outbox()
        self._unanswered: deque[Call] = deque()
        self._is_closed = False
        self._lock = threading.Lock()

    def add(self, call: Call) -> None:
        """Queues a call without blocking. If the stream is closed, the call is lost."""
        with self._lock:
            if self._is_closed:
                call.over.set()
            else:
                self._unanswered.append(call)
                self._outbox.send(call)

    def requests(self) -> Iterator[ActRequest]:
        """Yields the requests for gRPC to send, until the stream is closed."""
        for call in self._outbox:
            yield call.request
            call.sent.set()  # gRPC asks for the next only then

    def answer(self, reply: ActReply) -> None:
        """Gives a reply to the oldest call that has none."""
        with self._lock:
            if not self._is_closed:
                call = self._unanswered.popleft()
                call.reply = reply
                call.over.set()

    def close(self) -> None:
        """Ends the requests. The calls that have no reply are lost."""
        with self._lock:
            self._is_closed = True
            self._outbox.close()
            while self._unanswered:
                self._unanswered.popleft().over.set()
