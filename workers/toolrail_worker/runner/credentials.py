"""Our own credentials, which no process that runs tools has in its environment.

The nursery starts without them, so /proc never shows them there or in a fork. Those for the
collector reach it on stdin, and are in `os.environ` only while an exporter may be reading them.
"""

import ctypes
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolrail.errors import without_password

_OURS = re.compile(r"TOOLRAIL_\w*(KEY|URL|SECRET|TOKEN|PASSWORD)S?")
_COLLECTORS = re.compile(r"OTEL_EXPORTER_\w*HEADERS")
_ENVIRONMENT_START = 47
"""Among the fields of /proc/PID/stat that follow the name. A kernel may give 0 for it."""

_for_exporters: dict[str, str] = {}


def split_environment() -> tuple[dict[str, str], bytes]:
    """In the worker: the nursery's environment, and its stdin."""
    kept, lent = {}, {}
    for name, value in os.environ.items():
        if _is_collectors(name, value):
            lent[name] = value
        elif not _OURS.fullmatch(name):
            kept[name] = value
    return kept, json.dumps(lent).encode()


def hide_from_proc() -> None:
    """In the worker: overwrite them in the block that /proc/PID/environ shows to its user."""
    proc = Path("/proc/self")
    at = int((proc / "stat").read_bytes().rpartition(b")")[2].split()[_ENVIRONMENT_START])
    is_shown = at and os.access(proc / "environ", os.R_OK)  # not if Python has file capabilities
    for entry in (proc / "environ").read_bytes().split(b"\0") if is_shown else ():
        name, _, value = os.fsdecode(entry).partition("=")
        if _OURS.fullmatch(name) or _is_collectors(name, value):
            if name in os.environ:  # C's getenv points into the block until it is given a copy
                os.putenv(name, os.environ[name])
            size = len(os.fsencode(value))
            ctypes.memset(at + len(entry) - size, ord("*"), size)
        at += len(entry) + 1


def receive() -> None:
    _for_exporters.update(json.load(sys.stdin))


@contextmanager
def lent_to_exporters() -> Iterator[None]:
    """What the app has set for itself stays as it is."""
    lent = {name: value for name, value in _for_exporters.items() if name not in os.environ}
    os.environ.update(lent)
    try:
        yield
    finally:
        for name, value in lent.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def _is_collectors(name: str, value: str) -> bool:
    has_password = name.startswith("OTEL_EXPORTER_") and without_password(value) != value
    return has_password or bool(_COLLECTORS.fullmatch(name))
