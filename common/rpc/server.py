"""Runs gRPC servers."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from common.errors import InputError
from common.rpc.auth import Security
from common.rpc.channels import PATIENT_PINGS, SHARED_OPTIONS, join_address
from common.rpc.gate import Gate, Screen
from common.rpc.open_files import raise_open_file_limit

_SERVER_OPTIONS = [
    *SHARED_OPTIONS,
    *PATIENT_PINGS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
]


@asynccontextmanager
async def serving(
    names: Sequence[str],
    add_service: Callable[[grpc.aio.Server], None],
    host: str,
    port: int,
    security: Security,
    interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
    screen: Screen | None = None,
    other_services: Sequence[str] = (),
) -> AsyncIterator[int]:
    """Serves one service, with health and reflection beside it, and yields its port.

    `names` are the service's, and any others under which health should answer. `screen` is the gate's, and
    `other_services` are any further ones that `add_service` adds.
    """
    security.check_host(host)
    raise_open_file_limit()
    server = grpc.aio.server(options=_SERVER_OPTIONS, interceptors=[Gate(security, screen), *interceptors])
    add_service(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        [names[0], *other_services, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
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
    earlier_tasks = asyncio.all_tasks()
    await server.start()
    try:
        yield bound
    finally:
        await asyncio.shield(server.stop(grace=0.2))
        # The calls that it cancelled may not have unwound yet, and gRPC logs a traceback if the loop closes on one.
        if calls := asyncio.all_tasks() - earlier_tasks:
            await asyncio.wait(calls, timeout=0.2)


def listen(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Raises InputError, with the system's reason, if the address cannot be bound."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port}: {str(error.strerror).split(' (')[0]}") from error
