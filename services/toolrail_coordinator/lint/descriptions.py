"""Rules on what a tool says of itself."""

import re
from collections.abc import Iterator

from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.language import is_known_language, terms, words
from toolrail_coordinator.lint.parameters import Parameter

_FEW_WORDS = 5
_DESCRIBE = "Say what it does, when to use it and what it returns"
_LIMIT = re.compile(
    r"\b(?:not|never|don.t|doesn.t)\s+(?:\w+\s+){0,2}?(?:for|use|used|call|called)\b"
    r"|\bnot\s+(?:when|if|to)\b|[,;]\s*not\b|\b(?:do|does|can|will)\s*not\b|\b(?:doesn|can|won).t\b"
    r"|\b(?:only|instead|unless|except|avoid|prefer|never|otherwise|rather than|unsuitable)\b"
    r"|\bfor\b[^.;]{1,200}\b(?:use|see|call)\s+`?\w+[_.]\w"
    r"|不要|不能|不可|不得|不会|不应|不[用适適支]|勿|禁止|避免|除非|[改请請]用|[仅僅只]",
    re.IGNORECASE,
)
_PROMISES_PROSE = re.compile(
    r"\breturns?\b[^.]{1,80}\b(?:human.readable|sentence|paragraph|prose|plain English)\b",
    re.IGNORECASE,
)


def missing_description(tool: Tool) -> Iterator[Finding]:
    if not tool.description.strip():
        yield Finding(
            problem="It has no description, so the model has only its name to go by.",
            fix=f"{_DESCRIBE}, in a docstring or in `description=`.",
        )


def vague_description(tool: Tool) -> Iterator[Finding]:
    beyond_the_name = terms(tool.description) - terms(tool.name)
    if tool.description.strip() and len(beyond_the_name) < (3 if _is_curt(tool) else 2):
        yield Finding(
            problem="Its description says little more than its name.", fix=f"{_DESCRIBE}."
        )


def no_when_not_to_use(tool: Tool) -> Iterator[Finding]:
    can_tell = _is_curt(tool) or is_known_language(tool.description)
    if can_tell and not _LIMIT.search(tool.description):
        yield Finding(
            problem="Its description does not say when not to use it.",
            fix='Add a sentence such as "Not for X: use Y instead."',
        )


def prose_result(tool: Tool) -> Iterator[Finding]:
    """The result of a tool that ends the run is for a person, so it may well be prose."""
    if not tool.ends_run and _returns_prose(tool):
        yield Finding(
            problem="It returns free text, from which the model has to pick out the facts.",
            fix="Return named fields, such as a dataclass. If the text itself is the result, say "
            'what it is: `-> Annotated[str, Field(description="...")]`.',
        )


def undeclared_effect(tool: Tool) -> Iterator[Finding]:
    if tool.effect_is_assumed:
        yield Finding(
            problem="It declares no effect, so it is treated as a write.",
            fix='Give it effect="read" if it changes nothing, and effect="write" otherwise.',
        )


def _is_curt(tool: Tool) -> bool:
    return 0 < len(words(tool.description)) <= _FEW_WORDS


def _returns_prose(tool: Tool) -> bool:
    if not tool.output:
        return bool(_PROMISES_PROSE.search(tool.description))
    output = Parameter.whole(tool.output)
    is_explained = output.has("description", "format", "pattern", "contentMediaType")
    is_text = output.types - {"null"} == {"string"} and not output.choices
    return is_text and not is_explained and "JSON" not in tool.description
