"""`covey certs`: a certificate authority for one cluster, and the certificate that its daemons serve."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from common.errors import InputError
from common.rpc.auth import TLS_NAME

_LIFETIME = timedelta(days=825)  # the longest that every browser accepts from a private authority


def write_certificates(folder: Path, hosts: Sequence[str]) -> None:
    """Writes `ca.pem`, `cert.pem` and `key.pem` into `folder`. The certificate is valid for localhost and `hosts`.

    The authority's key is never written, so nobody can issue another certificate from it.
    """
    authority_key = ec.generate_private_key(ec.SECP256R1())
    key = ec.generate_private_key(ec.SECP256R1())
    authority = x509.Name.from_rfc4514_string("CN=Covey cluster authority")
    now = datetime.now(UTC)

    def issue(subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        serial = x509.random_serial_number()
        since = now - timedelta(days=1)
        builder = x509.CertificateBuilder(authority, subject, owner.public_key(), serial, since, since + _LIFETIME)
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signing_only = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    names = x509.SubjectAlternativeName([_name(host) for host in (TLS_NAME, "localhost", "127.0.0.1", *hosts)])
    serving = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    files = {
        "ca.pem": issue(authority, authority_key, x509.BasicConstraints(ca=True, path_length=0), signing_only),
        "cert.pem": issue(x509.Name.from_rfc4514_string(f"CN={TLS_NAME}"), key, names, serving),
        "key.pem": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
    if any((folder / name).exists() for name in files):
        raise InputError(f"{folder} already holds certificates; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).touch(0o600 if name == "key.pem" else 0o644)
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from error


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not host.isascii():
            raise InputError(f"write the host name {host!r} in ASCII") from None
        return x509.DNSName(host)
