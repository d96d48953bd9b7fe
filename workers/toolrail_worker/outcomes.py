"""Outcomes that the worker and its runners both report."""

import time

from toolrail.v1 import event_pb2 as pb
from toolrail.v1.transport_pb2 import Attempt


class InterruptedCallError(Exception):
    """What a connector raises when a request may have landed. The model reads the message."""


def timed_out(attempt: Attempt) -> pb.Outcome:
    cause = f"it ran past its timeout of {attempt.timeout_seconds:g} s"
    return pb.Outcome(ending=pb.ENDING_TIMED_OUT, cause=cause)


def stopped() -> pb.Outcome:
    return pb.Outcome(ending=pb.ENDING_STOPPED, cause="it was cancelled")


def displaced() -> pb.Outcome:
    return pb.Outcome(ending=pb.ENDING_DISPLACED, cause="another call disturbed its process")


def set_times(outcome: pb.Outcome, started_ns: int) -> None:
    outcome.start_time.seconds, outcome.start_time.nanos = divmod(started_ns, 10**9)
    outcome.end_time.seconds, outcome.end_time.nanos = divmod(time.time_ns(), 10**9)
