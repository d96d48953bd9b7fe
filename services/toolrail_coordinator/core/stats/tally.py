"""What one run adds to the figures. It follows from the log alone, so it can be made again.

The writer calls this for every run, so it must be quick, and must fail on no log that folds.
"""

import hashlib
import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypedDict

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.catalog_pb2 import Agent
from toolrail_coordinator.core.runs import Call, Run, seconds
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.stats.buckets import bucket_of

BAD_ARGUMENTS = ("invalid_arguments", "truncated")

_LONGEST_NAME = 256
_MOST_TOKENS = 2**40
"""A model server may claim any number, and the sums must fit."""


class Kind(NamedTuple):
    """All that the figures ask of a call, but for its duration and size. Many calls share one."""

    tool: str
    contract: str
    error: str | None
    """Empty if it succeeded, and None until it ends."""
    is_valid: bool | None
    """None unless it was a first try whose arguments were looked at."""
    is_right: bool | None = None
    expected: str = ""


class Tally(TypedDict):
    """A row of the table `tallies`, which the session's row completes."""

    session_id: str
    run: int
    began: float
    version: str
    status: str
    steps: int
    bucket: int | None
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    kinds: list[str]
    buckets: list[int | None]
    sizes: list[int]


def tallies(session: Session, after: int | None = None) -> list[Tally]:
    """Of every run, or of those that have come to rest or had feedback after this event."""
    places = set(range(len(session.runs)) if after is None else _changed(session, after))
    return [_tally(session, place) for place in places if place >= session.copied_runs]


def kind_of(text: str) -> Kind:
    return Kind(*json.loads(text))


def version_of(agent: Agent) -> str:
    """Less the limits that a parent lowers for each child. Tools have versions of their own."""
    essence = Agent()
    essence.CopyFrom(agent)
    essence.max_calls = essence.max_depth = essence.max_run_tokens = 0
    return hashlib.sha256(essence.SerializeToString(deterministic=True)).hexdigest()[:16]


def _changed(session: Session, after: int) -> Iterator[int]:
    for number, place in reversed(session.milestones):
        if number <= after:
            return
        yield place


def _tally(session: Session, place: int) -> Tally:
    run = session.runs[place]
    own, others = run.usage, run.usage_elsewhere or pb.Usage()
    took = seconds(run.ended) - seconds(run.began) - run.seconds_waited if run.ended else 0
    tally = Tally(
        session_id=session.id,
        run=place + 1,
        began=seconds(run.began),
        version=version_of(run.pinned.agent) if run.pinned else "",
        status=pb.RunStatus.Name(run.status).removeprefix("RUN_STATUS_").lower(),
        steps=len(run.replies) - run.copied_steps,
        bucket=bucket_of(took) if took > 0 else None,  # a transcript's events all have one time
        prompt_tokens=min(own.prompt_tokens - others.prompt_tokens, _MOST_TOKENS),
        completion_tokens=min(own.completion_tokens - others.completion_tokens, _MOST_TOKENS),
        cached_tokens=min(own.cached_tokens - others.cached_tokens, _MOST_TOKENS),
        kinds=[],
        buckets=[],
        sizes=[],
    )
    for call, kind in _kinds(run):
        outcome = call.result.outcome if call.result else pb.Outcome()
        began = seconds(outcome.start_time)
        tally["kinds"].append(kind)
        tally["buckets"].append(bucket_of(seconds(outcome.end_time) - began) if began else None)
        tally["sizes"].append(len(outcome.result))
    return tally


def _kinds(run: Run) -> Iterator[tuple[Call, str]]:
    """A call is no first try if the step before had bad arguments for the same tool."""
    calls, to_correct = iter(run.calls), set[str]()
    for step, reply in enumerate(run.replies):
        correcting, to_correct = to_correct, set()
        for call in islice(calls, len(reply.calls)):
            name, error = call.tool.name, call.result.failure.error if call.result else None
            is_refused = error != "" and call.made.HasField("refusal")
            if is_bad := (call.made.refusal.error if is_refused else error) in BAD_ARGUMENTS:
                to_correct.add(name)
            if step < run.copied_steps:
                continue
            was_tried = name and name not in correcting and (is_bad or not is_refused)
            if not (name or is_refused):  # a transcript pins no tools
                name = call.made.name[:_LONGEST_NAME]
            verdict = _verdict(call.feedback) if call.feedback else ()
            is_valid = not is_bad if was_tried else None
            yield call, _text(name, call.tool.contract, error, is_valid, *verdict)


def _verdict(feedback: pb.FeedbackGiven) -> tuple[bool, str]:
    is_right = feedback.right_tool
    return is_right, "" if is_right else feedback.expected_tool[:_LONGEST_NAME]


@lru_cache(maxsize=4096)
def _text(*kind: str | bool | None) -> str:
    """ASCII, so that Postgres can hold any name."""
    return json.dumps(kind, separators=(",", ":"))
