"""Flags that several commands take. Each can also be given as a TOOLRAIL_* variable.

Keys are variables only, because any user of a machine can read a command line.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_DATA_DIR = Path(".toolrail")


def setting(name: str, description: str, **details: Any) -> Any:
    variable = f"TOOLRAIL_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=description, **details)


App = Annotated[str, typer.Argument(help="The app: a Python file, or a module's name.")]
Apps = Annotated[
    list[str], typer.Argument(metavar="APP...", help="Each app: a Python file, or a module's name.")
]
SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="Show at most this many.")]

Address = Annotated[
    str | None, setting("address", "A coordinator's host:port, or several with commas between.")
]
DataDir = Annotated[
    Path | None, setting("data-dir", "The private stack's folder.", show_default=".toolrail")
]
DatabaseUrl = Annotated[str | None, setting("database-url", "Postgres, as postgresql://...")]
RedisUrl = Annotated[str | None, setting("redis-url", "Redis, as redis://... or unix://...")]
ModelUrl = Annotated[
    str | None, setting("model-url", "An OpenAI-compatible server, up to /v1, or `none`.")
]
Model = Annotated[str | None, setting("model", "The model's name, if the server has several.")]
Gguf = Annotated[Path | None, setting("gguf", "A GGUF file to serve, instead of a model URL.")]
Port = Annotated[int, setting("port", "The port for gRPC.", min=1, max=65535)]
Host = Annotated[str, setting("host", "The address to listen on.")]
TlsCert = Annotated[Path | None, setting("tls-cert", "A certificate chain in PEM, to serve TLS.")]
TlsKey = Annotated[Path | None, setting("tls-key", "The file of that certificate's private key.")]
TlsClientCa = Annotated[
    Path | None, setting("tls-client-ca", "Take only clients with a certificate from this CA.")
]
AllowPlaintext = Annotated[
    bool, setting("allow-plaintext", "Serve without TLS on an address other than loopback.")
]
TraceUrl = Annotated[
    str | None, setting("trace-url", "Where the console links to a trace, with {trace_id} in it.")
]
DrainSeconds = Annotated[float, setting("drain-seconds", "Time to finish after SIGTERM.", min=0)]
