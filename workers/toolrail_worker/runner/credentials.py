"""Our own credentials, which no process that runs tools has in its environment.

The nursery starts without them, so /proc never shows them there or in a fork. Those for the
collector reach it on stdin, and are in `os.environ` only while an exporter may be reading them.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from toolrail.errors import without_password

_OURS = re.compile(r"TOOLRAIL_\w*(KEY|URL|SECRET|TOKEN|PASSWORD)S?")
_COLLECTORS = re.compile(r"OTEL_EXPORTER_\w*HEADERS")

_for_exporters: dict[str, str] = {}


def split_environment() -> tuple[dict[str, str], bytes]:
    """In the worker: the nursery's environment, and its stdin."""
    kept, lent = {}, {}
    for name, value in os.environ.items():
        is_collectors = name.startswith("OTEL_EXPORTER_") and without_password(value) != value
        if is_collectors or _COLLECTORS.fullmatch(name):
            lent[name] = value
        elif not _OURS.fullmatch(name):
            kept[name] = value
    return kept, json.dumps(lent).encode()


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
