"""Reading a connector's settings from the environment, and keeping their secrets out of sight."""

import json
import os
import re
from typing import Any

from toolrail.errors import SetupError, ToolError
from toolrail.files import File
from toolrail.scrubbing import Index, Scrubber
from toolrail.secrecy import Hidden

_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]+?)(?::-([^{}]*))?\}")
_TELLING_NAME = re.compile(r"key|token|secret|pass|auth|credential|cookie|(\b|_)pat\b", re.I)
_INSIDE = re.compile(
    r"://[^/:@\s]*:([^/@\s]+)@|(?:key|token|secret|password)=([^&\s]+)"
    r"|(?:bearer|basic|token) (\S+)",
    re.I,
)
_SHORTEST, _SHORTEST_GUESSED = 4, 8
"""Masking anything shorter would spoil results: think of AUTH_ENABLED=true."""


class Secrets:
    def __init__(self) -> None:
        self._known: list[Hidden] = []
        self._index = Index()

    def expand(self, template: str, name: str = "") -> str:
        """The setting with its variables filled in. What looks like a secret becomes one."""

        def fill(found: re.Match[str]) -> str:
            if (value := os.environ.get(found[1]) or found[2]) is None:
                if found[1] not in os.environ:
                    raise SetupError(f"the worker's environment has no variable {found[1]}")
                return ""
            self._guess(found[1], value)
            return value

        self._guess(name, setting := _VARIABLE.sub(fill, template))
        return setting

    def add(self, secret: str, shortest: int = _SHORTEST) -> None:
        hidden = Hidden("credential", secret.strip())
        if len(hidden.text) >= shortest and hidden not in self._known:
            self._known.append(hidden)
            (index := Index()).add(self._known)  # a new one, since a thread may be logging
            self._index = index

    def are_in(self, text: str) -> bool:
        return bool(self._index.find(text))

    def scrub(self, text: str) -> str:
        return Scrubber(self._index).scrub(text)

    def scrub_result(self, result: Any) -> Any:
        """A file cannot be mended, so one that holds a secret is refused."""
        if self._known and self.are_in(json.dumps(result, ensure_ascii=False, default=self._vet)):
            return self._scrub_all(result)
        return result

    def _guess(self, name: str, value: str) -> None:
        is_a_path = value.startswith("/") and os.access(value, os.F_OK)
        if _TELLING_NAME.search(name) and not is_a_path:  # a key's file is no secret
            self.add(value, _SHORTEST_GUESSED)
        for parts in _INSIDE.findall(value):
            self.add("".join(parts), _SHORTEST_GUESSED)

    def _vet(self, file: File) -> None:
        labels = f"{file.name} {file.media_type}"
        if self.are_in(labels) or self.are_in(file.data.decode(errors="surrogateescape")):
            message = "The call ran, but its file holds a credential, so it is withheld."
            raise ToolError("invalid_output", message)

    def _scrub_all(self, value: Any) -> Any:
        match value:
            case dict():
                return {self.scrub(key): self._scrub_all(each) for key, each in value.items()}
            case list():
                return [self._scrub_all(each) for each in value]
            case str():
                return self.scrub(value)
            case int() if (scrubbed := self.scrub(str(value))) != str(value):
                return scrubbed
        return value
