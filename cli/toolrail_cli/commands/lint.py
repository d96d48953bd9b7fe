"""The command that reviews an app's tools."""

from typing import Annotated

import typer

from toolrail_cli.commands import options
from toolrail_cli.startup import require_extra

Ignore = Annotated[
    list[str] | None, typer.Option(metavar="RULE", help="Skip this rule. It may be repeated.")
]


def lint(app: options.App, ignore: Ignore = None, json: options.Json = False) -> None:
    """Find what would make a model choose or call an app's tools wrongly."""
    require_extra("worker")
    from dataclasses import asdict

    from toolrail_cli.inspecting import inspect_publishable
    from toolrail_cli.lint_report import print_findings
    from toolrail_cli.terminal import print_json
    from toolrail_coordinator.lint import rules

    rules.check_rule_names(ignore or ())
    spec = inspect_publishable(app)
    findings = rules.lint(spec, ignore or ())
    if json:
        print_json([asdict(each) for each in findings])
    else:
        print_findings(spec.name, findings)
    raise typer.Exit(1 if findings else 0)
