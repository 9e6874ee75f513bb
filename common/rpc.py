"""gRPC channels and servers, with the options that a long-running cluster needs."""

import asyncio
import functools
import inspect
import ipaddress
import queue
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar, cast

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from common.budget import MAX_MESSAGE_BYTES
from common.errors import CoveyError, InputError, MessageError

PROTOCOL = 1
PIECE_BYTES = 1 << 20
RETRY_SECONDS = 0.1

_SHARED_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # A frozen peer is noticed within the sum of these. Without the ping timeout it takes a minute.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 6000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
]
_CHANNEL_OPTIONS = [
    *_SHARED_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.min_reconnect_backoff_ms", 3000),  # despite its name, the time that one attempt may take
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
_SERVER_OPTIONS = [
    *_SHARED_OPTIONS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
]

# A call that fails with one of these would fail the same way again.
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)

Message = TypeVar("Message")
Method = TypeVar("Method", bound=Callable[..., Any])
Context = grpc.aio.ServicerContext[Any, Any]


class RefusalError(CoveyError):
    """Raised in a service to fail the call with this status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def open_channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, _CHANNEL_OPTIONS)


def is_refusal(error: grpc.RpcError) -> bool:
    return error.code() in _REFUSALS


def answering_errors(method: Method) -> Method:
    """Has a service method answer a bad request with a status that says why."""

    async def refuse(error: CoveyError, context: Context) -> None:
        await context.abort(getattr(error, "code", grpc.StatusCode.INVALID_ARGUMENT), str(error)[:2000])

    async def unary(self: object, request: object, context: Context) -> Any:
        try:
            return await method(self, request, context)
        except (MessageError, RefusalError) as error:
            await refuse(error, context)

    async def streaming(self: object, request: object, context: Context) -> AsyncIterator[Any]:
        try:
            async for reply in method(self, request, context):
                yield reply
        except (MessageError, RefusalError) as error:
            await refuse(error, context)

    return cast(Method, functools.wraps(method)(streaming if inspect.isasyncgenfunction(method) else unary))


@asynccontextmanager
async def serving(
    name: str, add_service: Callable[[grpc.aio.Server], None], host: str, port: int
) -> AsyncIterator[int]:
    """Serves one service, with health and reflection beside it, and yields its port."""
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    add_service(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    # With two addresses for "localhost", gRPC would settle for one and two daemons could share a port.
    host = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listen(host, port).close()  # unlike gRPC, a plain socket says why it cannot bind
        bound = server.add_insecure_port(join_address(host, port))
    except RuntimeError as error:
        raise InputError(f"cannot listen on {host} port {port}") from error
    await server.start()
    try:
        yield bound
    finally:
        await asyncio.shield(server.stop(grace=0.2))


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host.strip("[]"), port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {str(error.strerror).split(' (')[0]}") from error


class Outbox(Generic[Message]):
    """The request side of a stream. Its owner bounds it, by sending only against replies."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()

    def send(self, message: Message) -> None:
        self._queue.put(message)

    def close(self) -> None:
        self._queue.put(None)

    def __iter__(self) -> Iterator[Message]:
        while (message := self._queue.get()) is not None:
            yield message
