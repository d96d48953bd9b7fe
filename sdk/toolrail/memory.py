"""A session's working memory, as one call sees it."""

import json
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from toolrail.payloads import is_storable, to_json
from toolrail.scrubbing import NO_SECRETS, Scrubber

MAX_MEMORY_BYTES = 2**20
OVERFILLED = f"it would take working memory past {MAX_MEMORY_BYTES / 2**20:g} MiB"


class Memory(MutableMapping[str, Any]):
    """A dictionary of JSON values that lasts as long as the session.

    A call's changes, including those made in place to a list or dictionary that it read, are
    committed with its result. They are dropped if the call fails. The context's secrets are masked
    in what is stored, and come back for a call whose context has them.
    """

    def __init__(self, stored: Mapping[str, str], scrubber: Scrubber = NO_SECRETS) -> None:
        self._stored = stored
        self._scrubber = scrubber
        self._keys = dict.fromkeys(sorted(stored))
        self._values: dict[str, Any] = {}
        self._assigned: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        if (key := self._as_stored(key)) not in self._keys:
            raise KeyError(key)
        if key not in self._values:
            self._values[key] = json.loads(self._read(key))
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not is_storable(key):
            raise TypeError(f"A key of working memory must be text, not {key!r}.")
        to_json(value)  # fails here, where the traceback points at the tool's own line
        key = self._as_stored(key)
        self._keys[key] = None
        self._values[key] = value
        self._assigned.add(key)

    def __delitem__(self, key: str) -> None:
        key = self._as_stored(key)
        del self._keys[key]
        self._values.pop(key, None)
        self._assigned.add(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def writes(self, scrubber: Scrubber = NO_SECRETS) -> dict[str, str]:
        """The changes as JSON text, with empty text for a deleted key, stowed by `scrubber`."""
        writes = dict.fromkeys(self._assigned, "")
        for key, value in self._values.items():
            text = to_json(value)
            if key in self._assigned or _differs(text, self._read(key)):
                writes[key] = scrubber.stow(text)
        for key in [each for each in writes if each not in self._stored and scrubber.finds(each)]:
            writes[scrubber.stow_key(key)] = writes.pop(key)  # a secret that was not known at first
        return writes

    def _as_stored(self, key: str) -> str:
        is_as_is = key in self._keys or not isinstance(key, str)
        return key if is_as_is else self._scrubber.stow_key(key)

    def _read(self, key: str) -> str:
        return self._scrubber.restore(self._stored[key])


def overfills(stored: Mapping[str, str], writes: Mapping[str, str]) -> bool:
    """Whether the writes break the limit. Memory that is already past it may still shrink."""
    return _size({**stored, **writes}) > max(MAX_MEMORY_BYTES, _size(stored))


def _size(memory: Mapping[str, str]) -> int:
    return sum(len((key + value).encode()) for key, value in memory.items() if value)


def _differs(text: str, stored: str) -> bool:
    """A client may have spelled the value otherwise, and reading it must not count as a write."""
    return text != stored and text != to_json(json.loads(stored))
