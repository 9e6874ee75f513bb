"""The gRPC server that a player dials. Each of its calls brings observations, and is answered with actions."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from common.data.sizes import MAX_MESSAGE_BYTES
from common.errors import InputError

GO_ON = 200
STOP = 400


class Communicator:
    """Turns a player's gRPC calls into `receive` and `send`. It listens on loopback, and port 0 takes a free one."""

    def __init__(self, port: int) -> None:
        # A player makes one call at a time, and the server admits no more than a few, which bounds this.
        self._calls: queue.SimpleQueue[tuple[Any, Future[Any]]] = queue.SimpleQueue()
        self._answer: Future[Any] | None = None
        exchange: Any = grpc.unary_unary_rpc_method_handler(
            self._exchange, UnityMessageProto.FromString, UnityMessageProto.SerializeToString
        )
        self._server = grpc.server(
            _DaemonThreads(),
            [grpc.method_handlers_generic_handler("communicator_objects.UnityToExternalProto", {"Exchange": exchange})],
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)],
            maximum_concurrent_rpcs=16,
        )
        try:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError:
            raise InputError(f"port {port} is in use, perhaps by another actor that waits for the editor") from None
        self._server.start()

    def receive(self, seconds: float) -> Any | None:
        """Returns the player's next message, or None if none comes within that many seconds."""
        try:
            message, self._answer = self._calls.get(timeout=seconds)
        except queue.Empty:
            return None
        return message

    def send(self, unity_input: Any, status: int = GO_ON) -> None:
        """Answers the call that was last received, which lets the player go on."""
        answer = self._answer
        self._answer = None
        if answer:
            answer.set_result(UnityMessageProto(header={"status": status}, unity_input=unity_input))

    def close(self) -> None:
        """Tells the player to quit."""
        self.send(None, STOP)
        self._dismiss_callers()
        self._server.stop(0.5).wait()
        self._dismiss_callers()

    def _dismiss_callers(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._answer = self._calls.get_nowait()[1]
                self.send(None, STOP)

    def _exchange(self, message: Any, _: grpc.ServicerContext) -> Any:
        answer: Future[Any] = Future()
        self._calls.put((message, answer))
        return answer.result()


class _DaemonThreads(ThreadPoolExecutor):
    """A call is parked for most of its life, and Python would wait for a pool's own threads before it exits."""

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(work(*arguments, **named))
            except BaseException as error:  # noqa: BLE001 (handed to gRPC)
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future
