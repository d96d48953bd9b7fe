"""Who is asking, for programs. They send a key with each request: a cookie counts for nothing."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers

from toolrail.connection import Channels
from toolrail.errors import RequestError
from toolrail_gateway.callers import Caller

MAX_BODY_BYTES = 15 * 2**20
"""A little under what a coordinator takes."""


def bearer(channels: Channels, headers: Headers) -> Caller:
    """A browser says which site's page is asking, and only our own may."""
    if "origin" in headers and not _is_same_site(headers["origin"], headers.get("host", "")):
        raise RequestError("PERMISSION_DENIED", "Pages of other sites may not use this API.")
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not key.strip():
        message = "The request has no key. Send the header `Authorization: Bearer KEY`."
        raise RequestError("UNAUTHENTICATED", message)
    return Caller(channels, key.strip())


def challenge(status: int) -> dict[str, str]:
    return {"www-authenticate": "Bearer"} if status == 401 else {}


def _is_same_site(origin: str, host: str) -> bool:
    try:
        return urlsplit(origin).netloc.lower() == host.lower() != ""
    except ValueError:
        return False
