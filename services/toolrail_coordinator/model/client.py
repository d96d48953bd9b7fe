"""Streamed requests to `/v1/chat/completions`."""

import asyncio
import hmac
import json
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from toolrail.errors import SetupError, without_password, without_password_of
from toolrail.payloads import to_json
from toolrail.tls import trust
from toolrail_coordinator.core import choice
from toolrail_coordinator.core.replies import ModelError, Reply, error_text, is_transient_status
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.model.names import is_refusal_of_a_name, without_dots
from toolrail_coordinator.settings import ModelSettings

_ERROR_BYTES = 8192
_EOF_SECONDS = 0.05


class ModelClient:
    def __init__(self, settings: ModelSettings, secret: str) -> None:
        self.is_connected = False
        self._secret = secret
        self._engine = ""
        self._refuses_dots = False
        self._url = settings.url.rstrip("/")
        self._shown_url = without_password(self._url)
        self.name = settings.name or ""
        self._variables, self._name_variable = settings.variables, settings.name_variable
        self.context = settings.context
        self._stall_seconds = settings.stall_seconds
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_trusted(settings)),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Authorization": f"Bearer {settings.api_key}"} if settings.api_key else None,
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=settings.stall_seconds),
        )

    async def close(self) -> None:
        await self._http.close()

    async def connect(self) -> None:
        """Check that the server answers, and learn what the settings leave open."""
        cards = await self._list_models()
        names = [card["id"] for card in cards]
        if not self.name and len(names) != 1:
            raise SetupError(
                f"The server at {self._shown_url} lists {len(names)} models"
                f"{': ' if names else ''}{', '.join(map(str, names[:10]))}. Check that "
                f"{self._variables}_URL ends in /v1, and name one in {self._name_variable}."
            )
        self.name = self.name or names[0]
        for card in cards:
            self._engine = str(card.get("owned_by"))
            if card["id"] == self.name:
                self.context = self.context or _context_size(card)
                break
        self.is_connected = True

    @property
    def can_constrain(self) -> bool:
        """Hosted APIs take `strict` for only some schemas, and llama.cpp constrains unasked."""
        return self._engine in ("sglang", "vllm")

    def settings_for(
        self, session: Session, tenant: str, max_tokens: int, *, is_aside: bool = False
    ) -> str:
        """The request's fields other than messages, tools and streaming."""
        agent, is_under_way = session.agent, bool(session.run.replies)
        settings: dict[str, object] = {"model": self.name, "max_tokens": max_tokens}
        for source in (agent, session.run.started.sampling):
            if source.HasField("temperature"):
                settings["temperature"] = source.temperature
        if not (is_aside or session.run.refused_choice) and (owed := choice.owed_call(session)):
            settings["tool_choice"] = self._tool_choice(owed)
        if not is_aside and (response_format := choice.response_format(session)):
            settings["response_format"] = response_format
        if self._engine in ("sglang", "vllm"):
            # Without a salt, the time to the first token tells of other tenants' prompts.
            salt = hmac.new(self._secret.encode(), f"cache salt {tenant}".encode(), "sha256")
            settings["cache_salt"] = salt.hexdigest()[:24]
        if self._engine == "sglang":
            settings["priority"] = int(is_under_way)
        return to_json(settings)

    async def complete(
        self,
        body: bytes,
        session: Session,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """Fill in `reply`, or raise `ModelError`."""
        if not self._refuses_dots:
            try:
                await self._stream(body, session.id, traceparent, reply, on_progress)
                return
            except ModelError as error:
                if reply.calls or not is_refusal_of_a_name(error.failed.message):
                    raise
                self._refuses_dots = True
        body, real = without_dots(body, session.tools)
        await self._stream(body, session.id, traceparent, reply, on_progress)
        for call in reply.calls:
            call.name = real.get(call.name, call.name)

    async def _stream(
        self,
        body: bytes,
        session_id: str,
        traceparent: str,
        reply: Reply,
        on_progress: Callable[[], None],
    ) -> None:
        headers = {"Content-Type": "application/json", "X-Session-Id": session_id}
        if traceparent:
            headers["traceparent"] = traceparent
        asked_at = time.monotonic()
        try:
            async with self._http.post(
                f"{self._url}/chat/completions", data=body, headers=headers, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise await _refusal(response)
                while not reply.done and (data := await response.content.readany()):
                    reply.feed(data)
                    if not reply.first_token_seconds and (reply.calls or reply.size):
                        reply.first_token_seconds = time.monotonic() - asked_at
                    on_progress()
                if not response.content.is_eof():  # only a connection read to its end is reused
                    with suppress(TimeoutError, aiohttp.ClientError):
                        async with asyncio.timeout(_EOF_SECONDS):
                            await response.content.wait_eof()
        except TimeoutError as error:
            message = f"The model at {self._shown_url} sent nothing for {self._stall_seconds:g} s."
            raise ModelError(message, transient=True) from error
        except aiohttp.ClientError as error:
            raise ModelError(self._unreachable(error), transient=True) from error
        reply.close()

    def _tool_choice(self, owed: str) -> object:
        # llama.cpp takes no name. SGLang mostly ignores one, and loses its cached prompt for it.
        if owed == "required" or self._engine in ("sglang", "llamacpp"):
            return "required"
        return {"type": "function", "function": {"name": owed}}

    async def _list_models(self) -> list[dict[str, Any]]:
        try:
            async with self._http.get(
                f"{self._url}/models", timeout=aiohttp.ClientTimeout(total=10)
            ) as response:
                if response.status in (401, 403):
                    raise SetupError(
                        f"The model at {self._shown_url} refused our key. "
                        f"Set {self._variables}_API_KEY to one that it accepts."
                    )
                if is_transient_status(response.status):
                    raise SetupError(
                        f"The model at {self._shown_url} answers HTTP {response.status}. "
                        "Try again once it is ready."
                    )
                with suppress(ValueError, LookupError, TypeError):  # not every server has a list
                    cards = json.loads(await response.read())["data"]
                    return [card for card in cards if isinstance(card["id"], str)]
                return []
        except (aiohttp.ClientError, TimeoutError) as error:
            raise SetupError(self._unreachable(error)) from error

    def _unreachable(self, error: Exception) -> str:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return (
                f"Cannot trust the model at {self._shown_url}: "
                f"{getattr(error.certificate_error, 'verify_message', '').rstrip('.')}. Check the "
                f"name in {self._variables}_URL, and set {self._variables}_CA for a private CA."
            )
        if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
            cause = "that is not an http:// or https:// URL"
        else:
            cause = (
                without_password_of(self._url, " ".join(str(error).split())) or "it did not answer"
            )
        return (
            f"Cannot reach the model at {self._shown_url}: {cause}. "
            f"Check that it is running there, and {self._variables}_URL."
        )


def _trusted(settings: ModelSettings) -> ssl.SSLContext | bool:
    if not settings.ca:
        return True
    return trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), settings.ca, f"{settings.variables}_CA")


def _context_size(card: dict[str, Any]) -> int | None:
    match card:
        case {"max_model_len": int(size)} | {"meta": {"n_ctx": int(size)}} if size >= 64:
            return size
    return None


async def _refusal(response: aiohttp.ClientResponse) -> ModelError:
    body: Any = (await response.content.read(_ERROR_BYTES)).decode(errors="replace")
    with suppress(ValueError):
        body = json.loads(body)
    return ModelError(
        f"The model server answered HTTP {response.status} instead of a stream: {error_text(body)}",
        transient=is_transient_status(response.status),
        retry_after=_retry_after(response.headers.get("Retry-After", "")),
    )


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return max(0, float(header))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0
