"""Test tools and agents in your own process, with a scripted model and no servers.

It is the coordinator's own loop and the worker's own way of calling a tool, so validation, checks,
approvals, ordering, retries and guards are the real ones. Mocks and breakpoints work.
"""

from importlib.util import find_spec

if not find_spec("jsonschema_rs"):
    raise ImportError("toolrail.testing needs more than the SDK. Install the `testing` extra.")

from toolrail.testing.attempts import Crash, Timeout
from toolrail.testing.model import ScriptError, call
from toolrail.testing.one_call import LocalCall, call_tool
from toolrail.testing.sessions import AsyncLocalSession, LocalSession

__all__ = [
    "AsyncLocalSession",
    "Crash",
    "LocalCall",
    "LocalSession",
    "ScriptError",
    "Timeout",
    "call",
    "call_tool",
]
