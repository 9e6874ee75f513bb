"""Lets a client send the requests of a gRPC stream one at a time."""

import queue
from collections.abc import Iterator
from typing import Generic, TypeVar

Message = TypeVar("Message")


class Outbox(Generic[Message]):
    """A queue that gRPC iterates over as a stream's requests.

    It has no bound of its own. Its owner keeps it short by waiting for replies before sending more.
    """

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()

    def send(self, message: Message) -> None:
        """Queues a request without blocking."""
        self._queue.put(message)

    def close(self) -> None:
        """Ends the stream after the requests that are already queued."""
        self._queue.put(None)

    def __iter__(self) -> Iterator[Message]:
        while (message := self._queue.get()) is not None:
            yield message
