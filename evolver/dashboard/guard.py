"""Keeps other sites' pages from reading or driving the dashboard through a visitor's browser."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from common.rpc import is_loopback

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Guard:
    def __init__(self, host: str) -> None:
        self._loopback_only = is_loopback(host)

    async def check(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._refusal(request) or await answer(request)
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A site can point its own name at 127.0.0.1, but the browser still sends that name.
        if self._loopback_only and not is_loopback(
            host.rpartition(":")[0] if host[-1:].isdigit() and ":" in host else host
        ):
            return JSONResponse({"detail": "open this page as localhost"}, 403)
        foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if request.method not in ("GET", "HEAD") and (foreign or (origin and urlsplit(origin).netloc != host)):
            return JSONResponse({"detail": "another site's page may not control the run"}, 403)
        return None
