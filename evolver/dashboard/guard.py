"""Asks for the token, and keeps other sites' pages from using the dashboard through a visitor's browser."""

import hmac
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import parse_qs

from fastapi import Request, Response
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse

from common.rpc.auth import Security, is_loopback

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_LOGIN_PAGE = Path(__file__).with_name("page") / "login.html"
_MAX_LOGIN_BYTES = 4096


class Guard:
    """The middleware that every request to the dashboard's port passes through."""

    def __init__(self, host: str, security: Security) -> None:
        self._security = security
        self._loopback_only = is_loopback(host) and not security.token
        # Browsers send cookies to every port of a host, so this must not be the token that also opens gRPC.
        self._pass = hmac.new((security.token or "").encode(), b"dashboard", "sha256").hexdigest()
        self._cookie = f"covey-{self._pass[:8]}"

    async def check(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Refuses a request that comes from another site or lacks the token, and answers any other."""
        response = self._refuse_other_sites(request) or await self._ask_for_token(request) or await answer(request)
        response.headers.update(_HEADERS)
        return response

    def _refuse_other_sites(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        name = host.rpartition(":")[0] if host[-1:].isdigit() and ":" in host else host
        if self._loopback_only and not is_loopback(name):  # a site can point its own name at 127.0.0.1
            return JSONResponse({"detail": "open this page as localhost"}, 403)
        foreign = request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if request.method not in ("GET", "HEAD") and (foreign or (origin and origin.partition("//")[2] != host)):
            return JSONResponse({"detail": "another site's page may not control the run"}, 403)
        return None

    async def _ask_for_token(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path == "/" and request.method == "POST":
            return await self._log_in(request)
        has_pass = hmac.compare_digest(
            request.cookies.get(self._cookie, "").encode(errors="replace"), self._pass.encode()
        )
        if has_pass or self._security.accepts(request.headers.get("authorization", "")) or path == "/page/style.css":
            return None
        if path == "/":
            return FileResponse(_LOGIN_PAGE, 401)
        return JSONResponse(
            {"detail": "send the run's token as: Authorization: Bearer TOKEN"}, 401, {"WWW-Authenticate": "Bearer"}
        )

    async def _log_in(self, request: Request) -> Response:
        body = b""
        async for piece in request.stream():
            body += piece
            if len(body) > _MAX_LOGIN_BYTES:
                return JSONResponse({"detail": "that is too long to be a token"}, 413)
        token = parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()
        if not self._security.accepts(f"Bearer {token}"):
            return RedirectResponse("./#wrong", 303)
        response = RedirectResponse("./", 303)
        response.set_cookie(
            self._cookie, self._pass, httponly=True, samesite="strict", secure=bool(self._security.tls_dir)
        )
        return response
