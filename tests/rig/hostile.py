"""Small schemas that would keep a validator busy for hours, each with a value that does it."""

import random


def nested(depth, value=1):
    for _ in range(depth):
        value = [value]
    return value


def taking(schema, **definitions):
    """The parameters of a tool whose `value` has this schema."""
    return {"type": "object", "properties": {"value": schema}, "$defs": definitions}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def doubling(levels, keyword="anyOf"):
    chain = {f"d{n}": {keyword: [ref(f"d{n + 1}")] * 2} for n in range(levels)}
    return taking(ref("d0"), **chain, **{f"d{levels}": {"type": "boolean"}})


def doubling_defaults(levels):
    def level(n):
        return {"default": {}, "properties": dict.fromkeys("ab", ref(f"d{n + 1}"))}

    return taking(ref("d0"), **{f"d{n}": level(n) for n in range(levels)}, **{f"d{levels}": {}})


_LIST = {"type": "array", "items": ref("tree")}
_BACKTRACKING = r"(.*)(.*)(?=.*b)\1\2"

ENDLESS = {
    "backtracking": (taking({"pattern": _BACKTRACKING}), "a" * 5000),
    "backtracking on keys": (
        taking({"patternProperties": {_BACKTRACKING: {"type": "string"}}}),
        {"a" * 5000: 1},
    ),
    "a large automaton": (
        taking({"pattern": "[ab]*a[ab]{2000}c"}),
        "".join(random.Random(0).choices("ab", k=10**6)),
    ),
    "doubling references": (doubling(60), 1),
    "a doubling recursion": (
        taking(ref("tree"), tree={"anyOf": [_LIST, _LIST | {"minItems": 1}]}),
        nested(60),
    ),
}
