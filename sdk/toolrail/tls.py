"""TLS between a client and a service: what each end is given."""

import ipaddress
import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import grpc

from toolrail.errors import SetupError

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Tls:
    """How a client checks a coordinator, and proves itself to one. The files are in PEM.

    Args:
        ca: The authorities to trust, in place of the public ones.
        cert: The client's own certificate, for mutual TLS.
        key: That certificate's private key.
        server_name: The name that the coordinator's certificate has, if it is not the address's.
    """

    ca: FilePath | None = None
    cert: FilePath | None = None
    key: FilePath | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # gRPC would not say which file is wrong
        if self.ca:
            trust(context, self.ca, "TOOLRAIL_TLS_CA")
        if self.cert or self.key:
            _identify(context, self.cert, self.key, "TOOLRAIL_TLS_CLIENT")

    @classmethod
    def from_environment(cls) -> Self | None:
        names = ("CA", "CLIENT_CERT", "CLIENT_KEY", "SERVER_NAME")
        values = [os.getenv(f"TOOLRAIL_TLS_{name}") for name in names]
        return cls(*values) if any(values) else None

    def credentials(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(_read(self.ca), _read(self.key), _read(self.cert))


@dataclass(frozen=True)
class ServerTls:
    cert: FilePath | None
    key: FilePath | None
    client_ca: FilePath | None = None
    """With it, a client needs a certificate that it has signed."""

    def __post_init__(self) -> None:
        self.context()

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _identify(context, self.cert, self.key, "TOOLRAIL_TLS")
        if self.client_ca:
            trust(context, self.client_ca, "TOOLRAIL_TLS_CLIENT_CA")
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def credentials(self) -> grpc.ServerCredentials:
        pair = _read(self.key) or b"", _read(self.cert) or b""
        return grpc.ssl_server_credentials([pair], _read(self.client_ca), bool(self.client_ca))


def server_tls(
    host: str, cert: Path | None, key: Path | None, client_ca: Path | None, allow_plaintext: bool
) -> ServerTls | None:
    """None stands for plaintext, where that is allowed."""
    if cert or key or client_ca:
        return ServerTls(cert, key, client_ca)
    if not (allow_plaintext or is_loopback(host)):
        raise SetupError(
            f"Without TLS, keys and sessions would cross the network from {host!r} in the clear. "
            "Give it --tls-cert and --tls-key. Or, on a network that you trust, pass "
            "--allow-plaintext (TOOLRAIL_ALLOW_PLAINTEXT=1)."
        )
    return None


def is_loopback(host: str) -> bool:
    """Any other name may resolve to anything."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def trust(context: ssl.SSLContext, ca: FilePath, variable: str) -> ssl.SSLContext:
    try:
        context.load_verify_locations(ca)
    except OSError as error:
        raise SetupError(
            f"Cannot use {ca} as a CA: {_cause(error)}. Set {variable} to certificates in PEM."
        ) from error
    return context


def why_unreachable(details: str, tls: Tls | None) -> str | None:
    """What gRPC's words for a failed connection say of TLS, if anything."""
    if tls and ("Hostname Verification" in details or "is not in peer certificate" in details):
        return (
            "its certificate is for another name. "
            "Connect by one of its names, or give one in TOOLRAIL_TLS_SERVER_NAME"
        )
    if tls and "certificate has expired" in details:
        return "its certificate has expired. Renew that, and restart it"
    if tls and "CERTIFICATE_VERIFY_FAILED" in details:
        return (
            "its certificate is not from an authority that we trust. "
            "Set TOOLRAIL_TLS_CA to that authority's certificate"
        )
    if tls and "WRONG_VERSION_NUMBER" in details:
        return "it does not use TLS. Give it --tls-cert, or drop tls:// and TOOLRAIL_TLS_* here"
    if not any(each in details for each in _HANGING_UP):
        return None
    if not tls:
        return (
            "it hung up, as one that uses TLS does on plaintext. "
            "If so, put tls:// before the address, or set TOOLRAIL_TLS_CA"
        )
    return (
        "it hung up, as one with --tls-client-ca does on a client with no certificate from that "
        "authority. If so, set TOOLRAIL_TLS_CLIENT_CERT and TOOLRAIL_TLS_CLIENT_KEY to one"
    )


_HANGING_UP = ("Socket closed", "reset by peer", "Broken pipe", "End of TCP stream", "_ALERT_")


def _identify(
    context: ssl.SSLContext, cert: FilePath | None, key: FilePath | None, prefix: str
) -> None:
    if not (cert and key):
        raise SetupError(f"A certificate goes with its key. Set {prefix}_CERT and {prefix}_KEY.")
    try:
        context.load_cert_chain(cert, key, password=lambda: b"")  # or OpenSSL would prompt for one
    except OSError as error:
        raise SetupError(
            f"Cannot use the certificate {cert} with the key {key}: {_cause(error)}. Set "
            f"{prefix}_CERT and {prefix}_KEY to a pair in PEM, with no passphrase."
        ) from error


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "it cannot be decoded").replace("_", " ").lower()
    return str(error.strerror).lower()


def _read(path: FilePath | None) -> bytes | None:
    return Path(path).read_bytes() if path else None
