"""Opens gRPC channels with the options that a long-running cluster needs, and classifies failed calls."""

from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from common.data.sizes import MAX_MESSAGE_BYTES
from common.rpc.auth import TLS_NAME, Security
from common.rpc.interceptors import AddMetadata, Metadata, token_metadata

PROTOCOL = 1
PIECE_BYTES = 1 << 20
RETRY_SECONDS = 0.1

SHARED_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_permit_without_calls", 1),
]
# The first of each pair is how long TCP waits for an acknowledgement, which tells of a broken link. The second is how
# long a ping may go unanswered, which tells of a frozen peer. A full link loses packets, and a ping waits behind the
# data that was sent before it. So connections that carry much are patient, and rely on the evolver's leases.
PATIENT_PINGS = [("grpc.keepalive_timeout_ms", 30_000), ("grpc.http2.ping_timeout_ms", 300_000)]
_PROMPT_PINGS = [("grpc.keepalive_timeout_ms", 6000), ("grpc.http2.ping_timeout_ms", 6000)]
_CHANNEL_OPTIONS = [
    *SHARED_OPTIONS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    # Despite its name, this is the time that one attempt may take. A full link can queue each round trip for seconds.
    ("grpc.min_reconnect_backoff_ms", 20_000),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
_TLS_OPTIONS = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", TLS_NAME)]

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


def join_address(host: str, port: int) -> str:
    """Returns host:port, with brackets around an IPv6 host."""
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"


def open_channel(address: str, security: Security, metadata: Metadata = (), bulk: bool = False) -> grpc.Channel:
    """Opens a blocking channel that adds the token and `metadata` to every call. `bulk` is for large transfers."""
    pings = PATIENT_PINGS if bulk else _PROMPT_PINGS
    if credentials := _credentials(security):
        channel = grpc.secure_channel(address, credentials, [*_TLS_OPTIONS, *pings])
    else:
        channel = grpc.insecure_channel(address, [*_CHANNEL_OPTIONS, *pings])
    return with_metadata(channel, [*token_metadata(security), *metadata])


def with_metadata(channel: grpc.Channel, metadata: Metadata) -> grpc.Channel:
    """Returns a channel on the same connection that puts `metadata` on every call."""
    return grpc.intercept_channel(channel, AddMetadata(metadata)) if metadata else channel


def open_async_channel(address: str, security: Security) -> grpc.aio.Channel:
    """Opens an asyncio channel. It does not add the token, so each call must pass `token_metadata`."""
    if credentials := _credentials(security):
        return grpc.aio.secure_channel(address, credentials, [*_TLS_OPTIONS, *PATIENT_PINGS])
    return grpc.aio.insecure_channel(address, [*_CHANNEL_OPTIONS, *PATIENT_PINGS])


def _credentials(security: Security) -> grpc.ChannelCredentials | None:
    if security.trusted:
        return grpc.ssl_channel_credentials(security.trusted.encode())
    if security.tls_dir:
        return grpc.ssl_channel_credentials(security.tls_file("ca.pem"))
    if security.needs_tls:
        raise ValueError("the other side's certificate has not been checked; see common.rpc.trust.secured")
    return None


def is_serving(channel: grpc.Channel, name: str = "", timeout: float = 1) -> bool:
    """Says whether the peer answers a health check for the service `name` within `timeout` seconds."""
    try:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        reply = stub.Check(health_pb2.HealthCheckRequest(service=name), timeout=timeout)
    except grpc.RpcError:
        return False
    return reply.status == health_pb2.HealthCheckResponse.SERVING


def is_refusal(error: grpc.RpcError) -> bool:
    """Says whether the peer rejected the call itself, so that trying again is of no use."""
    return error.code() in _REFUSALS


def is_outage(error: grpc.RpcError) -> bool:
    """Says whether the call failed because the peer was away, so that it may succeed later."""
    return error.code() in _OUTAGES
