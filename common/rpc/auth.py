"""Loads and checks the cluster's shared token and its TLS files."""

import hmac
import ipaddress
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from common.errors import InputError
from common.files import decode_text

# Every certificate carries this name, so that gRPC peers can be checked at whatever address they have.
TLS_NAME = "covey"
_MAX_TOKEN_LENGTH = 1024
_MAX_TOKEN_FILE_BYTES = 4096


@dataclass(frozen=True)
class Security:
    """Says how a process proves and protects its calls: with a shared token, TLS, both or neither."""

    token: str | None = field(default=None, repr=False)
    tls_dir: Path | None = None
    insecure: bool = False

    @classmethod
    def load(
        cls, token_file: Path | None = None, tls_dir: Path | None = None, insecure: bool = False, create: bool = False
    ) -> "Security":
        """Builds the security options from a command's flags.

        The token comes from `token_file`, or else from `COVEY_TOKEN`. With `create`, the variable comes first, and if
        it is not set then a missing file is made.
        """
        variable = os.environ.get("COVEY_TOKEN", "").strip()
        if token_file is None or (create and variable):
            token = _checked(variable, "COVEY_TOKEN") if variable else None
        else:
            token = _read_token(token_file, create)
        return cls(token, tls_dir, insecure)

    def check_host(self, host: str) -> None:
        """Refuses to listen beyond loopback without a token, unless the user gave --insecure."""
        if not (is_loopback(host) or self.token or self.insecure):
            raise InputError(
                f"listening on {host} lets other machines in, so it needs a token: set COVEY_TOKEN or --token-file, "
                "or give --insecure on a network that you trust"
            )

    def accepts(self, authorization: str | bytes) -> bool:
        """Says whether a call with this authorization header may go ahead. With no token, every call may."""
        given = authorization.encode(errors="replace") if isinstance(authorization, str) else authorization
        return self.token is None or hmac.compare_digest(given, f"Bearer {self.token}".encode())

    def tls_file(self, name: str) -> bytes:
        """Returns the content of a PEM file in the TLS folder."""
        assert self.tls_dir is not None
        try:
            content = (self.tls_dir / name).read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self.tls_dir / name}: {error.strerror}; `covey certs` makes it") from error
        if b"-----BEGIN" not in content:
            raise InputError(f"{self.tls_dir / name} is not a PEM file")
        return content


def is_loopback(host: str) -> bool:
    """Says whether a host name or address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _read_token(path: Path, create: bool) -> str:
    source = f"the token file {path}"
    try:
        if create and not path.exists():
            _create(path)
        with path.open("rb") as file:
            raw = file.read(_MAX_TOKEN_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {source}: {error.strerror}") from error
    if len(raw) > _MAX_TOKEN_FILE_BYTES:
        raise _malformed_token(source)
    token = decode_text(raw, source).strip()
    if not token:
        raise InputError(f"{source} is empty")
    return _checked(token, source)


def _checked(token: str, source: str) -> str:
    if not (token.isascii() and token.isprintable() and len(token) <= _MAX_TOKEN_LENGTH):
        raise _malformed_token(source)
    return token


def _malformed_token(source: str) -> InputError:
    return InputError(f"{source} must hold one line of at most {_MAX_TOKEN_LENGTH} ASCII characters")


def _create(path: Path) -> None:
    """Writes a new token file. If several processes try at once, the first wins and all read its token."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as scratch, suppress(FileExistsError):
        scratch.write(secrets.token_urlsafe(32) + "\n")
        scratch.flush()
        path.hardlink_to(scratch.name)
