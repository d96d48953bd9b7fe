"""From an HTTP response to a result, or to a failure that says whether a retry is safe."""

import json
import math
import time
from contextlib import suppress
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from toolrail.errors import ToolError
from toolrail.files import MAX_FILE_BYTES
from toolrail_worker.connectors.openapi.bodies import kind_of
from toolrail_worker.connectors.vetting import file_of, too_large
from toolrail_worker.outcomes import InterruptedCallError

MAX_TEXT_BYTES = 8 * 2**20
_MOST_ERROR_BYTES = 2**16
_NOT_CARRIED_OUT = (408, 425, 429)
_NEVER_TRANSIENT = (501, 505)
_LOST_BY_A_GATEWAY = (502, 504)
_ALWAYS_EXACT = 15


async def result_of(response: aiohttp.ClientResponse) -> Any:
    kind = kind_of(response.content_type)
    is_text = kind in ("json", "text", "form") or response.charset
    limit = MAX_TEXT_BYTES if is_text else MAX_FILE_BYTES
    if response.method != "HEAD" and (response.content_length or 0) > limit:
        raise too_large(limit)
    if len(data := await _read(response, limit)) > limit:
        raise too_large(limit)
    if not data or response.status >= 300:
        location = response.headers.get("Location")
        return {"status": response.status} | ({"location": location} if location else {})
    if is_text:
        with suppress(ValueError, LookupError):  # otherwise it is not the text that it claims to be
            text = data.decode(response.charset or "utf-8-sig")
            return _parsed(text) if kind == "json" else text
    disposition = response.content_disposition
    return file_of(data, response.content_type, disposition.filename if disposition else None)


async def failure_of(response: aiohttp.ClientResponse, *, is_repeatable: bool) -> Exception:
    status, answer = response.status, f"The API answered {response.status} {response.reason or ''}"
    if status in _LOST_BY_A_GATEWAY and not is_repeatable:
        return InterruptedCallError(f"the API's gateway answered {status}")
    is_transient = status >= 500 and status not in _NEVER_TRANSIENT
    retryable = status in _NOT_CARRIED_OUT or (is_transient and is_repeatable)
    wait = _retry_after(response.headers.get("Retry-After", "")) if retryable else 0
    if retryable:
        advice = f"Try again in {math.ceil(wait)} s." if wait else "Try again later."
    elif not is_repeatable and (is_transient or status == 302):
        advice = "It may have taken effect: check before repeating it."
    elif status < 400:
        advice = "The redirect was not followed. Tell the user."
    elif status in (401, 403):
        advice = "This tool's credentials do not allow that. Tell the user."
    else:
        advice = ""
    said = (await _read(response, _MOST_ERROR_BYTES)).decode(errors="replace").strip()
    message = " ".join(filter(None, [f"{answer.strip()}.", advice, said and f"It said: {said}"]))
    return ToolError(f"http_{status}", message, retryable=retryable, retry_after=wait)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """It stops just past the limit, which counts bytes after decompression."""
    data = bytearray()
    while len(data) <= limit and (chunk := await response.content.readany()):
        data += chunk
    return bytes(data)


def _parsed(text: str) -> Any:
    """Text stays as it came if it is not JSON, or if writing it again would change a number."""
    try:
        return json.loads(text, parse_float=_exact, parse_constant=_exact)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _exact(text: str) -> float:
    number = float(text)
    is_plain = len(text) <= _ALWAYS_EXACT and 0 < abs(number) < math.inf
    if not (is_plain or (math.isfinite(number) and Decimal(repr(number)) == Decimal(text))):
        raise ValueError(text)
    return number


def _retry_after(header: str) -> float:
    if header.isdecimal():
        return int(header[:9])
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return 0
