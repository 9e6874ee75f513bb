"""Adds the token to every call, and checks it on every call."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import grpc

from common.rpc.auth import Security

# A call with these keys goes through the evolver to another process. Each holds an incarnation, which is the random
# id that a process draws as it starts.
RELAY_TO = "covey-relay-to"
RELAY_FROM = "covey-relay-from"

Metadata = Sequence[tuple[str, str]]


def token_metadata(security: Security) -> list[tuple[str, str]]:
    """Returns the metadata that carries the token on a call. It is empty if there is no token."""
    return [("authorization", f"Bearer {security.token}")] if security.token else []


class _CallDetails(NamedTuple):
    method: str
    timeout: float | None
    metadata: Metadata
    wait_for_ready: bool | None


class AddMetadata(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """Puts the same metadata on every call of a blocking channel."""

    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata

    def _intercept(self, *arguments: Any, **_: Any) -> Any:
        proceed, details, request = arguments
        return proceed(_CallDetails(details.method, details.timeout, self._metadata, details.wait_for_ready), request)

    intercept_unary_unary = intercept_unary_stream = intercept_stream_unary = intercept_stream_stream = _intercept


class RequireToken(grpc.aio.ServerInterceptor):
    """Refuses each call that lacks the right token. Only direct health checks need none."""

    def __init__(self, security: Security) -> None:
        self._security = security

    async def intercept_service(self, continuation: Callable[..., Awaitable[Any]], handler_call_details: Any) -> Any:
        """Returns the call's own handler if it may go ahead, and otherwise one that refuses it."""
        metadata = dict(handler_call_details.invocation_metadata)
        is_health = handler_call_details.method.startswith("/grpc.health.v1.Health/") and RELAY_TO not in metadata
        if is_health or self._security.accepts(metadata.get("authorization", "")):
            return await continuation(handler_call_details)
        problem = "the token is wrong" if "authorization" in metadata else "a token is needed"

        async def refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, f"{problem}; set COVEY_TOKEN or --token-file to the run's"
            )

        return grpc.stream_stream_rpc_method_handler(refuse)
