"""Finding any of a set of strings in a text, in time that does not grow with the set."""

import sys
from collections.abc import Iterable, Iterator
from typing import Literal

_FEW = 128
"""Up to this many, one search for each is quickest."""
_FORMATS: dict[int, Literal["Q", "I", "B"]] = {8: "Q", 4: "I", 1: "B"}
"""A needle's head is as many of its first bytes as the widest of these integers that it fills."""


class Needles:
    def __init__(self) -> None:
        self._all: set[str] = set()
        self._unfiled: list[str] = []
        self._by_head: dict[int, dict[int, list[str]]] = {}
        """By the width of their heads, and then by those."""

    def add(self, needle: str) -> None:
        self._all.add(needle)
        self._unfiled.append(needle)

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        """Each place with its needle, in no order."""
        likely = self._all if len(self._all) <= _FEW else self._with_heads_in(text)
        return _by_needle(likely, text) if len(likely) <= _FEW else _by_place(likely, text)

    def _with_heads_in(self, text: str) -> set[str]:
        """Read as integers, the text is gone through with no loop of Python's."""
        while self._unfiled:
            raw = _encoded(needle := self._unfiled.pop())
            width = next(each for each in _FORMATS if each <= len(raw))
            head = int.from_bytes(raw[:width], sys.byteorder)
            self._by_head.setdefault(width, {}).setdefault(head, []).append(needle)
        data, likely = memoryview(_encoded(text)), set[str]()
        for width, needles in self._by_head.items():
            for start in range(min(width, len(data) - width + 1)):
                heads = data[start : len(data) - (len(data) - start) % width].cast(_FORMATS[width])
                likely.update(*(needles[head] for head in needles.keys() & heads))
        return likely


def places_of(needle: str, text: str) -> Iterator[int]:
    at = text.find(needle)
    while at >= 0:
        yield at
        at = text.find(needle, at + len(needle))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _by_needle(needles: Iterable[str], text: str) -> Iterator[tuple[int, str]]:
    return ((at, needle) for needle in needles for at in places_of(needle, text))


def _by_place(needles: set[str], text: str) -> Iterator[tuple[int, str]]:
    width = min(map(len, needles))
    lengths: dict[str, set[int]] = {}
    for needle in needles:
        lengths.setdefault(needle[:width], set()).add(len(needle))
    for at in range(len(text)):
        for length in lengths.get(text[at : at + width], ()):
            if (found := text[at : at + length]) in needles:
                yield at, found
