"""The rules by name, and applying them to an app."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from toolrail.errors import SetupError
from toolrail.v1.catalog_pb2 import App, Tool
from toolrail_coordinator.lint import arguments, choices, descriptions, keywords, scope, toolsets
from toolrail_coordinator.lint.findings import Finding

# These names are public: `--ignore` takes them.
_TOOL_RULES: dict[str, Callable[[Tool], Iterable[Finding]]] = {
    "missing-description": descriptions.missing_description,
    "vague-description": descriptions.vague_description,
    "no-when-not-to-use": descriptions.no_when_not_to_use,
    "prose-result": descriptions.prose_result,
    "undeclared-effect": descriptions.undeclared_effect,
    "undescribed-parameter": arguments.undescribed_parameter,
    "all-optional": arguments.all_optional,
    "invalid-example": arguments.invalid_example,
    "values-in-prose": choices.values_in_prose,
    "unenforced-keyword": keywords.unenforced_keyword,
    "do-everything-tool": scope.do_everything_tool,
}
_APP_RULES: dict[str, Callable[[App], Iterable[Finding]]] = {
    "overlapping-tools": toolsets.overlapping_tools,
    "too-many-tools": toolsets.too_many_tools,
    "undescribed-sub-agent": toolsets.undescribed_sub_agent,
}
RULES = (*_TOOL_RULES, *_APP_RULES)


def check_rule_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in RULES:
            raise SetupError(f"No rule is named {name!r}. Choose from: {', '.join(RULES)}.")


def lint(app: App, ignored: Collection[str] = ()) -> list[Finding]:
    """The findings of an app that a coordinator would accept."""
    hidden = {agent.output_validator for agent in app.agents}
    shown = App(agents=app.agents, tools=(tool for tool in app.tools if tool.name not in hidden))
    return [each for each in dict.fromkeys(_findings(shown)) if each.rule not in ignored]


def _findings(app: App) -> Iterator[Finding]:
    for tool in app.tools:
        for name, tool_rule in _TOOL_RULES.items():
            yield from (replace(each, rule=name, tool=tool.name) for each in tool_rule(tool))
    for name, app_rule in _APP_RULES.items():
        yield from (replace(each, rule=name) for each in app_rule(app))
