"""gRPC channels and servers, with the options that a long-running cluster needs."""

import asyncio
import functools
import inspect
import queue
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, TypeVar, cast

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from common.budget import MAX_MESSAGE_BYTES
from common.errors import CoveyError, InputError, MessageError
from common.interceptors import AddMetadata, Metadata, RequireToken, token_metadata
from common.security import TLS_NAME, Security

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
_TLS_OPTIONS = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", TLS_NAME)]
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
# One that fails with these may do better once the peer is back.
_OUTAGES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)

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


def open_channel(address: str, security: Security, metadata: Metadata = ()) -> grpc.Channel:
    if security.tls_dir:
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(security.tls_file("ca.pem")), _TLS_OPTIONS)
    else:
        channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
    metadata = [*token_metadata(security), *metadata]
    return grpc.intercept_channel(channel, AddMetadata(metadata)) if metadata else channel


def open_async_channel(address: str, security: Security) -> grpc.aio.Channel:
    """Its calls must carry the token themselves."""
    if security.tls_dir:
        return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(security.tls_file("ca.pem")), _TLS_OPTIONS)
    return grpc.aio.insecure_channel(address, _CHANNEL_OPTIONS)


def is_serving(channel: grpc.Channel, name: str = "", timeout: float = 1) -> bool:
    try:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        reply = stub.Check(health_pb2.HealthCheckRequest(service=name), timeout=timeout)
    except grpc.RpcError:
        return False
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def is_refusal(error: grpc.RpcError) -> bool:
    return error.code() in _REFUSALS


def is_outage(error: grpc.RpcError) -> bool:
    return error.code() in _OUTAGES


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
    names: Sequence[str],
    add_service: Callable[[grpc.aio.Server], None],
    host: str,
    port: int,
    security: Security,
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
) -> AsyncIterator[int]:
    """Serves one service, with health and reflection beside it, and yields its port.

    `names` are the service's, and any others under which health should answer.
    """
    security.check_host(host)
    server = grpc.aio.server(options=_SERVER_OPTIONS, interceptors=[RequireToken(security), *interceptors])
    add_service(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([names[0], health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    # With two addresses for "localhost", gRPC would settle for one and two daemons could share a port.
    host = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listen(host, port).close()  # unlike gRPC, a plain socket says why it cannot bind
        if security.tls_dir:
            keys = grpc.ssl_server_credentials([(security.tls_file("key.pem"), security.tls_file("cert.pem"))])
            bound = server.add_secure_port(join_address(host, port), keys)
        else:
            bound = server.add_insecure_port(join_address(host, port))
    except RuntimeError as error:
        with_keys = f" with the keys in {security.tls_dir}" if security.tls_dir else ""
        raise InputError(f"cannot listen on {host} port {port}{with_keys}") from error
    earlier = asyncio.all_tasks()
    await server.start()
    try:
        yield bound
    finally:
        await asyncio.shield(server.stop(grace=0.2))
        # The calls that it cancelled may not have unwound yet, and gRPC logs a traceback if the loop closes on one.
        if calls := asyncio.all_tasks() - earlier:
            await asyncio.wait(calls, timeout=0.2)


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
