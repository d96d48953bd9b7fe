"""Reading the catalog."""

import typer

from toolrail_cli.commands import options
from toolrail_cli.startup import require_extra


def list_catalog(
    address: options.Address = None, data_dir: options.DataDir = None, json: options.Json = False
) -> None:
    """List the published tools, the versions of their apps, and the live workers."""
    from toolrail.views import label
    from toolrail_cli import documents
    from toolrail_cli.connecting import ask
    from toolrail_cli.listing import print_table
    from toolrail_cli.terminal import out, print_json

    catalog = ask(address, data_dir, lambda client: client.get_catalog())
    if json:
        print_json(documents.message(catalog))
        return
    if not catalog.versions:
        out.print("Nothing is published. Start a worker with `toolrail worker APP`.")
        return
    print_table(
        ["TOOL", "EFFECT", "CONTRACT", "APP", "VERSION", "QUEUE", "WORKERS", "BREAKER"],
        (
            [
                *(tool.name, label(tool, "effect"), tool.contract, each.app, each.version),
                *(tool.queue, len(each.workers), label(each, "breaker") or "none"),
            ]
            for each in catalog.tools
            for tool in [each.tool]
        ),
    )
    out.print()
    print_table(
        ["APP", "VERSION", "PUBLISHED (UTC)", "AGENTS", "TOOLS", "WORKERS"],
        (
            [
                *(each.app.name, each.id, f"{each.publish_time.ToDatetime():%Y-%m-%d %H:%M:%S}"),
                *(len(each.app.agents), len(each.app.tools), len(each.workers)),
            ]
            for each in catalog.versions
        ),
    )
    out.print()
    print_table(
        ["WORKER", "APP", "VERSION", "QUEUES", "NOT READY"],
        (
            [
                *(worker.id, each.app.name, each.id, ", ".join(worker.queues) or "all"),
                "; ".join(f"{', '.join(e.tools)} ({label(e, 'kind')})" for e in worker.holdups),
            ]
            for each in catalog.versions
            for worker in each.workers
        ),
    )


def diff_catalog(
    app: options.App,
    limit: options.Limit = 20,
    address: options.Address = None,
    data_dir: options.DataDir = None,
    json: options.Json = False,
) -> None:
    """Say what deploying an app would change. The exit status is 1 if it breaks anything."""
    require_extra("worker")
    from toolrail.client import AsyncClient
    from toolrail.v1.catalog_view_pb2 import WaitingRun
    from toolrail_cli.connecting import ask
    from toolrail_cli.diffing.apps import Diff, diff
    from toolrail_cli.diffing.report import document, print_diff
    from toolrail_cli.inspecting import inspect_publishable
    from toolrail_cli.terminal import print_json

    spec = inspect_publishable(app)

    async def compare(client: AsyncClient) -> tuple[Diff, list[WaitingRun]]:
        found = diff(await client.get_catalog(), spec)
        lost = found.lost_contracts
        return found, [run async for run in client.list_waiting_runs(lost)] if lost else []

    found, runs = ask(address, data_dir, compare)
    if json:
        print_json(document(found, runs))
    else:
        print_diff(found, runs, limit)
    raise typer.Exit(1 if found.is_breaking else 0)
