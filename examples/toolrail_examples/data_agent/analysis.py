"""The data team's app: the agent, and a query that takes long and runs elsewhere."""

import os
import time
from typing import Any

from toolrail import Agent, Context, ToolError, resource, tool
from toolrail_examples.data_agent.warehouse import TABLES, QueryError, Warehouse

POLL_SECONDS = 0.25


@resource
def warehouse() -> Warehouse:
    path = os.environ.get("WAREHOUSE_FILE", "warehouse.sqlite3")
    return Warehouse(path, job_seconds=float(os.environ.get("WAREHOUSE_JOB_SECONDS", 5)))


def stop_query(ctx: Context, job_id: str) -> None:
    """It runs after a cancel, a timeout or a last crash, so that no job runs up a bill."""
    ctx.resource(warehouse).cancel(job_id)


@tool(
    effect="read",
    timeout=30 * 60,
    on_cancel=stop_query,
    errors={"bad_query": "The SQL is wrong. Correct it, and call again."},
)
def run_query(ctx: Context, sql: str) -> list[list[Any]]:
    """Run one SELECT on the sales warehouse, and get its rows. Use for any figure; not for charts.

    Args:
        sql: SQLite's dialect, such as SELECT region, sum(revenue) FROM sales GROUP BY region.
    """
    remote = ctx.resource(warehouse)
    if not (job_id := ctx.last_checkpoint):  # else an earlier attempt's job is under way
        job_id = ctx.idempotency_key
        try:
            remote.submit(sql, job_id)
        except QueryError as error:
            raise ToolError("bad_query", f"The query did not run: {error}.") from None
        ctx.checkpoint(job_id)

    while (job := remote.job(job_id)).fraction < 1 and not job.is_cancelled:
        ctx.progress("Scanning sales", job.fraction)
        time.sleep(POLL_SECONDS)
    if job.is_cancelled:
        raise ToolError("query_cancelled", "Someone stopped the query in the warehouse.")
    return remote.rows(job_id)


analyst = Agent(
    name="analyst",
    instructions=f"You answer questions about sales. The warehouse has one table: {TABLES}.",
    tools=[run_query, "plot"],  # `plot` is the charts team's, as are its model and its libraries
    temperature=0,
)
