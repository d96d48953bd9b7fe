"""The single-turn cases of the Berkeley Function Calling Leaderboard (BFCL).

The questions, tools and answers are the work of the Gorilla project at UC Berkeley, under the
Apache License 2.0. They are read from its `bfcl-eval` wheel, which is never installed.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

Json = dict[str, Any]

VERSION = "2026.3.23"
CACHE = Path(__file__).parents[2] / ".cache" / "bfcl"
SINGLE_TURN = (
    "simple_python",
    "simple_java",
    "simple_javascript",
    "multiple",
    "parallel",
    "parallel_multiple",
    "irrelevance",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
    "live_irrelevance",
    "live_relevance",
)
_UNTYPED = ("any", "")
_JSON_TYPES = {
    **dict.fromkeys(["dict", "HashMap"], "object"),
    **dict.fromkeys(["array", "tuple", "Array", "ArrayList"], "array"),
    **dict.fromkeys(["float", "double"], "number"),
    **dict.fromkeys(["integer", "long"], "integer"),
    **dict.fromkeys(["string", "String", "char"], "string"),
    **dict.fromkeys(["boolean", "Boolean"], "boolean"),
}


@dataclass(frozen=True)
class Case:
    id: str
    question: str
    """The user's last message."""
    tools: list[Json]
    """Each has a `name`, a `description`, and a JSON Schema in `parameters`."""
    answer: list[tuple[str, Json]]
    """For each call that is expected, its tool and the values that each parameter may have."""

    def tool(self, name: str) -> Json:
        return {tool["name"]: tool for tool in self.tools}[name]


def load(*sets: str) -> list[Case]:
    cases = []
    with ZipFile(_wheel()) as wheel:
        for name in sets:
            file = f"BFCL_v4_{name}.json"
            # The relevance sets ask only whether to call at all.
            answers = [] if "relevance" in name else _rows(wheel, f"possible_answer/{file}")
            by_id = {row["id"]: row["ground_truth"] for row in answers}
            cases += [_case(row, by_id[row["id"]] if by_id else []) for row in _rows(wheel, file)]
    return cases


def json_schema(schema: Json) -> Json:
    """BFCL's schema with JSON's names for its Python, Java and JavaScript types."""
    mapped = {}
    for keyword, value in schema.items():
        if keyword == "properties":
            mapped[keyword] = {name: json_schema(each) for name, each in value.items()}
        elif keyword == "items":
            mapped[keyword] = json_schema(value)
        elif keyword != "type":
            mapped[keyword] = value
        elif value not in _UNTYPED:
            mapped[keyword] = _JSON_TYPES[value]
    return mapped


def _case(row: Json, answer: list[Json]) -> Case:
    [messages] = row["question"]
    said = [message["content"] for message in messages if message["role"] == "user"]
    return Case(
        id=row["id"],
        question=said[-1] if said else "",
        tools=[each | {"parameters": json_schema(each["parameters"])} for each in row["function"]],
        answer=[pair for call in answer for pair in call.items()],
    )


def _rows(wheel: ZipFile, name: str) -> list[Json]:
    lines = wheel.read(f"bfcl_eval/data/{name}").splitlines()
    return [json.loads(line) for line in lines if line.strip()]


def _wheel() -> Path:
    wheel = CACHE / f"bfcl_eval-{VERSION}-py3-none-any.whl"
    if not wheel.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
        wanted = ["--no-deps", "--only-binary=:all:", f"bfcl-eval=={VERSION}"]
        subprocess.run([*pip, "--dest", str(CACHE), *wanted], check=True)
    return wheel
