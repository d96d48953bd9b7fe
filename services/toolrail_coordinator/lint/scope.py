"""The rule on a tool that is several tools in one."""

import re
from collections.abc import Iterator

from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.language import kinds_of_action, sentences, vocabulary
from toolrail_coordinator.lint.parameters import Parameter

_SELECTORS = vocabulary("action op operation subcommand verb")
_POSSIBLE_SELECTORS = _SELECTORS | vocabulary("cmd command method mode task")
_LIST_OF_WORDS = re.compile(r"\b\w+(?:(?:,? (?:or|and)|,) \w+){2,}")
_ANYTHING = re.compile(
    r"(?<!not )\b(?:do|does|handles?|manages?|performs?) (?:anything|everything|any operation)",
    re.IGNORECASE,
)
_CATCH_ALL = re.compile(
    r"\buse (?:this|it)(?: tool)? for (?:any|every)thing(?: else)?\W*+$"
    r"|\bany\b.{1,200}\bor anything else\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(?:not|never)\b|n\Wt\b", re.IGNORECASE)


def do_everything_tool(tool: Tool) -> Iterator[Finding]:
    fix = "Make a tool for each action, with its own parameters and its own effect."
    whole = Parameter.whole(tool.parameters)
    if selector := next((each for each in whole.fields if _selects(each, whole)), None):
        problem = "It chooses between actions that have little in common."
        yield Finding(parameter=selector.name, problem=problem, fix=fix)
    elif _offers_everything(sentences(tool.description)):
        yield Finding(problem="Its description offers several kinds of action.", fix=fix)


def _selects(parameter: Parameter, whole: Parameter) -> bool:
    """A choice between like actions on the same arguments, as in a calculator, is fine."""
    name, choices = parameter.name.lower(), parameter.choices
    if name not in _POSSIBLE_SELECTORS:
        return False
    kinds = kinds_of_action(" ".join(map(str, choices)))
    if len(kinds) > 2 or {"get"} < kinds:
        return True
    others = [each for each in whole.fields if each.name != parameter.name]
    optional = [each for each in others if each.name not in whole.required]
    is_open = any("object" in each.types and not each.fields for each in others)
    has_many = len(choices) > 2 or not choices
    return name in _SELECTORS and has_many and (is_open or len(optional) > 2)


def _offers_everything(said: list[str]) -> bool:
    if any(_CATCH_ALL.search(each) and not _DENIAL.search(each) for each in said):
        return True
    summary = said[0]
    lists = _LIST_OF_WORDS.findall(summary)
    return bool(_ANYTHING.search(summary)) or any(len(kinds_of_action(e)) > 2 for e in lists)
