"""What a call is given: on the command line, or by a log."""

import json
import mimetypes
import sys
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from toolrail.client import AsyncClient
from toolrail.errors import SetupError
from toolrail.files import File
from toolrail.v1.event_pb2 import Event
from toolrail.v1.transport_pb2 import Attempt
from toolrail_cli.reading import read_object
from toolrail_coordinator.core.attempting import attempt_at
from toolrail_coordinator.core.decoding.values import read_document, write
from toolrail_coordinator.core.state import fold
from toolrail_coordinator.core.trials.sketches import written


@dataclass
class Given:
    arguments: str
    files: list[File] = field(default_factory=list)
    user: str | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    context: dict[str, Any] | None = None
    is_from_a_log: bool = False
    logged: Attempt | None = None
    """The first attempt at the call that this repeats."""


def typed(arguments: str | None, files: list[str]) -> Given:
    try:
        values = read_document(sys.stdin.read() if arguments == "-" else arguments or "{}")
    except ValueError as error:
        raise SetupError(f"The arguments are not JSON: {error}.") from error
    if not isinstance(values, dict):
        raise SetupError("""The arguments must be a JSON object, such as '{"order_id": "A17"}'.""")
    passed = dict(map(_file, files))
    return Given(write(values | {n: file.id for n, file in passed.items()}), list(passed.values()))


def context(path: str | None) -> dict[str, Any] | None:
    return read_object(path) if path else None


async def logged(client: AsyncClient, session_id: str, tool: str, number: int | None) -> Given:
    events = await client.events(session_id)
    calls = [made for event in events for made in event.model_replied.calls if made.name == tool]
    if not (made := next((e for e in reversed(calls) if number in (None, e.number)), None)):
        others = f" Its calls of it: {', '.join(str(e.number) for e in calls[:50])}." * bool(calls)
        raise SetupError(f"The session has no such call of {tool}.{others}")

    session = fold(session_id, takewhile(lambda event: not _begins(event, made.number), events))
    call = session.calls[made.number - 1]
    memory = {key: json.loads(value) for key, value in session.memory(before=call).items()}
    if made.HasField("refusal"):
        return Given(written(made), [], session.user, memory, is_from_a_log=True)
    attempt = attempt_at(session, call, b"", "")
    files = [await client.download(session_id, each.id) for each in attempt.files]
    return Given(attempt.arguments, files, session.user, memory, is_from_a_log=True, logged=attempt)


def _begins(event: Event, call: int) -> bool:
    return call in (event.attempt_sent.call, event.call_ended.call)


def _file(flag: str) -> tuple[str, File]:
    parameter, _, name = flag.partition("=")
    if not (parameter and name):
        raise SetupError(f"--file is {flag!r}. Write it as PARAMETER=PATH.")
    path, media_type = Path(name), mimetypes.guess_type(name)[0] or "application/octet-stream"
    try:
        return parameter, File(path.read_bytes(), media_type, path.name)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise SetupError(str(error)) from error
