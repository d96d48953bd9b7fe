"""Checking the values that a client puts in working memory."""

from collections.abc import Mapping
from contextlib import suppress

from toolrail.memory import OVERFILLED, overfills
from toolrail_coordinator.api.refusals import invalid
from toolrail_coordinator.core.decoding.literals import Cursor, UnreadableError
from toolrail_coordinator.core.decoding.values import read_plain
from toolrail_coordinator.core.state import Session


def check_seed(seed: Mapping[str, str], session: Session | None) -> None:
    """`session` is None for a new one."""
    if overfills(_memory_to_be(session) if session else {}, seed):
        raise invalid(f"`memory` is too large: {OVERFILLED}. Pass an id, and let a tool fetch it.")
    for key, text in seed.items():
        if fault := _fault(text):
            raise invalid(f"The value of {key[:100]!r} in `memory` is not strict JSON: {fault}.")


def _memory_to_be(session: Session) -> dict[str, str]:
    """Input that waits for the step to end has its seed still to apply."""
    memory = dict(session.memory())
    for queued in session.run.queued:
        memory.update(queued.input.memory)
    return memory


def _fault(text: str) -> str:
    with suppress(ValueError):
        read_plain(text)
        return ""
    cursor = Cursor(text)
    try:
        cursor.value()
    except UnreadableError as error:
        return str(error)
    if cursor.peek():
        return "more follows it"
    return cursor.fault or ("it would need repairs" if cursor.repairs else "")
