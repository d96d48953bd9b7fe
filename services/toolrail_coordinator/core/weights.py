"""An upper bound on the work of checking a value against a schema, known before it starts.

The validator cannot be interrupted, and a small schema can keep it busy for years. A schema's
weight is how many steps it may take for each part of a value. What cannot be bounded is infinite.
"""

import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from toolrail_coordinator.core.decoding.values import MAX_DEPTH

_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_BELOW = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
)
_SECOND_LOOKS = frozenset({"unevaluatedProperties", "unevaluatedItems"})
_OPAQUE = frozenset({"$dynamicRef", "$recursiveRef"})
_DATA = ("enum", "const", "dependentRequired", "dependencies")
_PIECE = re.compile(r"\\[pP]\{?[\w=]*+\}?|\\.|\[(?:[^\]\\\[]|\\.)*+\]|\{[\d,\s]++\}|.", re.DOTALL)
_STATES_OF_A_UNICODE_CLASS = 100
_LIGHT = 32
_MOST_WEIGHED = 10_000
"""Weighing must itself be quick."""


class Weight:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._known: dict[tuple[int, int], float] = {}
        parts = [each for level in levels(root) for each in level if isinstance(each, dict)]
        has_patterns = any("pattern" in each or "patternProperties" in each for each in parts)
        self._characters_a_step = 5 if has_patterns else 256
        # A reference is read against the nearest id, which `target` knows nothing of.
        self._has_bases = any(
            isinstance(each.get("$id", each.get("id")), str) for each in parts[1:]
        )
        self.of_compiling = sum(self._bounded(each, 0) for each in parts)
        self.is_light = not has_patterns and self._bounded(root, MAX_DEPTH) <= _LIGHT
        """Whether it accepts any value in less time than it takes to read or send that."""
        self._known.clear()

    def of_checking(self, value: Any, most: float) -> float:
        """It gives up measuring a value that must come to more than `most`."""
        size, depth = 0.0, -1
        for level in levels(value):
            characters = sum([len(each) for each in level if type(each) is str])
            size, depth = size + len(level) + characters / self._characters_a_step, depth + 1
            if size > most:
                return math.inf
        return size * self._bounded(self._root, depth)

    def _bounded(self, schema: Any, depth: int) -> float:
        try:
            return self._weigh(schema, depth)
        except RecursionError:
            return math.inf

    def _weigh(self, schema: Any, depth: int) -> float:
        """For a value that has `depth` levels below it."""
        if depth < 0:
            return 0
        if isinstance(schema, list):
            return sum(self._weigh(each, depth) for each in schema)
        if not isinstance(schema, dict):
            return 1
        if (key := (id(schema), depth)) not in self._known:
            if len(self._known) > _MOST_WEIGHED:
                return math.inf
            self._known[key] = math.inf  # which a cycle finds
            self._known[key] = self._add_up(schema, depth)
        return self._known[key]

    def _add_up(self, schema: dict[str, Any], depth: int) -> float:
        beside = [schema[each] for each in _IN_PLACE if each in schema]
        beside += [each for name in _IN_PLACE_BY_NAME for each in _map(schema, name).values()]
        if isinstance(reference := schema.get("$ref"), str):
            if self._has_bases or (found := target(reference, self._root)) is None:
                return math.inf
            beside.append(found)
        if not _OPAQUE.isdisjoint(schema):
            return math.inf
        by_pattern = _map(schema, "patternProperties")
        below = [*(schema[each] for each in _BELOW if each in schema), *by_pattern.values()]
        # Each part of a value meets only one of the properties.
        named = [self._weigh(each, depth - 1) for each in _map(schema, "properties").values()]
        others = self._weigh(beside, depth) + self._weigh(below, depth - 1) + max(named, default=0)
        looks = 3 if beside and not _SECOND_LOOKS.isdisjoint(schema) else 1

        data = sum(len(level) for each in _DATA for level in levels(schema.get(each)))
        required = schema.get("required")
        patterns = [each for each in (schema.get("pattern"), *by_pattern) if isinstance(each, str)]
        own = 1 + (data + len(named)) / 10 + (len(required) if isinstance(required, list) else 0)
        return (own + sum(map(_states, patterns)) + others) * looks


def levels(value: Any) -> Iterator[list[Any]]:
    """The value, then its keys and members, then theirs."""
    level = [value]
    while level:
        yield level
        holders, level = level, []
        for each in holders:
            if type(each) is dict:
                level += each
                level += each.values()
            elif type(each) is list:
                level += each


def target(reference: object, root: Any) -> Any:
    """What a JSON Pointer from the root leads to, if anything."""
    if not (isinstance(reference, str) and reference.partition("/")[0] == "#"):
        return None
    place = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(place, list):
            is_index = step.isdecimal() and len(step) < 10 and int(step) < len(place)
            place = place[int(step)] if is_index else None
        else:
            key = step.replace("~1", "/").replace("~0", "~")
            place = place.get(key) if isinstance(place, dict) else None
    return place


def _map(schema: dict[str, Any], keyword: str) -> dict[str, Any]:
    return found if isinstance(found := schema.get(keyword), dict) else {}


def _states(pattern: str) -> float:
    """The size of its automaton, in which a counted repeat is written out."""
    outer: list[float] = []
    total = last = 0.0
    for piece in _PIECE.findall(pattern):
        if piece == "(":
            outer.append(total)
            total = last = 0
        elif piece == ")" and outer:
            total, last = total + outer.pop(), total
        elif piece[0] == "{" and len(piece) > 1:
            times = max([1.0, *map(float, re.findall(r"\d+", piece))])
            total, last = total + last * times, last * times
        else:
            last = _STATES_OF_A_UNICODE_CLASS if "\\p" in piece.lower() else 1
            total += last
    total += sum(outer)
    return math.inf if math.isnan(total) else total
