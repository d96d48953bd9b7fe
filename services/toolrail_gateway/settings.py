"""What a gateway is started with."""

from collections.abc import Sequence
from dataclasses import dataclass

from toolrail.errors import SetupError
from toolrail.tls import ServerTls

_SHORTEST_SECRET = 32


@dataclass(frozen=True, repr=False)
class Settings:
    address: str | None = None
    secret: str | None = None
    """What the key that encrypts cookies is made from. Without it, logins end with the process."""
    allowed_hosts: Sequence[str] = ()
    trace_url: str | None = None
    tls: ServerTls | None = None

    def __post_init__(self) -> None:
        check_trace_url(self.trace_url)
        if self.secret and len(self.secret) < _SHORTEST_SECRET:
            raise SetupError(
                f"TOOLRAIL_GATEWAY_SECRET needs {_SHORTEST_SECRET} characters or more. "
                "Make one with `openssl rand -hex 32`."
            )
        for name in self.allowed_hosts:
            if set(name) & set(":/*"):
                raise SetupError(
                    f"--allowed-hosts has {name!r}. Give whole names with no scheme or port, "
                    "such as toolrail.example.com."
                )


def check_trace_url(url: str | None) -> None:
    if url and not (url.startswith(("http://", "https://")) and "{trace_id}" in url):
        raise SetupError(
            "--trace-url must be an http or https URL with {trace_id} in it, "
            "such as http://127.0.0.1:16686/trace/{trace_id}."
        )
