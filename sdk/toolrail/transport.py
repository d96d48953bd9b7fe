"""What coordinators and workers must agree on to talk through Redis. Not a public interface."""

from toolrail.v1.catalog_pb2 import Tool

TASK = "toolrail.deliver"
"""The one Celery task. Its argument is a `Delivery`, in base64."""

BEAT_SECONDS = 0.5
"""How often a worker reports every attempt that it holds."""

START_WINDOW_SECONDS = 3.0
"""A worker starts an attempt this soon after asking for its go-ahead, or not at all."""

KILL_SECONDS = 2.0
"""An attempt is dead this long after its deadline, in either lane, whatever else is paused."""

LARGE_BYTES = 2**18
"""A larger attempt or outcome is staged in Postgres, and only its ticket goes through Redis."""

RESERVED_TENANTS = ("mail", "unused")
"""Their queues' names would begin like those of other lists."""


def queue_name(tenant: str, tool: Tool) -> str:
    """A Celery queue for each contract, so that one tool's backlog is not another's."""
    return f"toolrail.{tenant}.{tool.name}.{tool.contract}"
