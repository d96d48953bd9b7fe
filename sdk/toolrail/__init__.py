"""Toolrail: durable, isolated tool execution for LLM agents."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolrail.agents import Agent as Agent
    from toolrail.batches import Batch as Batch
    from toolrail.checks import Approval as Approval
    from toolrail.client import AsyncClient as AsyncClient
    from toolrail.connectors import MCP as MCP
    from toolrail.connectors import OpenAPI as OpenAPI
    from toolrail.context import Context as Context
    from toolrail.errors import RequestError as RequestError
    from toolrail.errors import ToolError as ToolError
    from toolrail.errors import ToolrailError as ToolrailError
    from toolrail.files import File as File
    from toolrail.marks import Plain as Plain
    from toolrail.marks import Secret as Secret
    from toolrail.namespaces import namespace as namespace
    from toolrail.resources import resource as resource
    from toolrail.sync_client import Client as Client
    from toolrail.tls import Tls as Tls
    from toolrail.tools import Breaker as Breaker
    from toolrail.tools import Tool as Tool
    from toolrail.tools import tool as tool
    from toolrail.views import Call as Call
    from toolrail.views import Run as Run
    from toolrail.views import RunStatus as RunStatus
    from toolrail.views import Session as Session

# Names load on first use, so that an app does not pay for gRPC, nor a client for Pydantic.
_HOMES = {
    "Agent": "agents",
    "Approval": "checks",
    "AsyncClient": "client",
    "Batch": "batches",
    "Breaker": "tools",
    "Call": "views",
    "Client": "sync_client",
    "Context": "context",
    "File": "files",
    "MCP": "connectors",
    "OpenAPI": "connectors",
    "Plain": "marks",
    "RequestError": "errors",
    "Run": "views",
    "RunStatus": "views",
    "Secret": "marks",
    "Session": "views",
    "Tls": "tls",
    "Tool": "tools",
    "ToolError": "errors",
    "ToolrailError": "errors",
    "namespace": "namespaces",
    "resource": "resources",
    "tool": "tools",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'toolrail' has no attribute {name!r}")
        return getattr(import_module(f"toolrail.{_HOMES[name]}"), name)
