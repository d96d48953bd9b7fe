"""Reading a Postgres URL as people paste it, from a provider or from another driver's settings."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from toolrail.errors import SetupError

# These steer other drivers. asyncpg would send them on as settings, which Postgres would refuse.
_OTHER_DRIVERS = frozenset(
    {
        "connect_timeout",
        "connection_limit",
        "fallback_application_name",
        "keepalives",
        "keepalives_count",
        "keepalives_idle",
        "keepalives_interval",
        "pgbouncer",
        "pool_timeout",
        "sslcompression",
        "sslsni",
    }
)
_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_NAMES = {"true": "verify-full", "1": "verify-full", "false": "disable", "0": "disable"}


def dsn(url: str) -> str:
    """The URL as asyncpg takes it. It never checks less than the URL asks for."""
    url, is_postgres = re.subn(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url)
    if not is_postgres:
        raise SetupError("TOOLRAIL_DATABASE_URL must start with postgresql://. Correct it.")
    place, _, query = url.partition("?")
    given = dict(parse_qsl(query))
    options = _for_asyncpg(given)
    return url if options == given else f"{place}?{urlencode(options, quote_via=quote)}"


def _for_asyncpg(given: dict[str, str]) -> dict[str, str]:
    options = {name: value for name, value in given.items() if name not in _OTHER_DRIVERS}
    if options.get("gssencmode") in ("disable", "prefer"):
        del options["gssencmode"]
    if asked := options.pop("ssl", "").lower():
        options.setdefault("sslmode", _OTHER_NAMES.get(asked, asked))
    if options.get("sslmode") == "no-verify":
        options["sslmode"] = "require"
    if options.get("sslmode", "prefer") not in _MODES:
        raise SetupError(f"`sslmode` in TOOLRAIL_DATABASE_URL must be one of: {', '.join(_MODES)}.")

    # asyncpg has no channel binding. Checking the server's name keeps out the same impostor.
    is_bound = options.pop("channel_binding", "") == "require"
    if is_bound or options.get("sslrootcert") == "system":
        options["sslmode"] = "verify-full"
    ca = options.get("sslrootcert") or os.getenv("PGSSLROOTCERT") or _usual_ca()
    if ca == "system" and options.get("sslmode") == "verify-full":
        options["sslrootcert"] = _system_ca()
    for name in ("sslrootcert", "sslcert", "sslkey"):
        if name in options and not os.access(options[name], os.R_OK):
            raise SetupError(f"Cannot read {options[name]}. Check {name} in TOOLRAIL_DATABASE_URL.")
    if ca == "system" and options.get("sslmode") == "verify-ca":
        raise SetupError("sslmode=verify-ca needs a CA. Add sslrootcert to TOOLRAIL_DATABASE_URL.")
    return options


def _usual_ca() -> str:
    with suppress(RuntimeError, OSError):  # a container's user may have no home
        if (path := Path.home() / ".postgresql/root.crt").exists():
            return str(path)
    return "system"


def _system_ca() -> str:
    if path := ssl.get_default_verify_paths().cafile:
        return path
    raise SetupError("This system has no file of CAs. Add sslrootcert to TOOLRAIL_DATABASE_URL.")
