"""Keeping responses within gRPC's default limit of 4 MiB, and streaming what is left out.

A message copies whatever is put in it, so nothing here touches a log's own events.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

from google.protobuf.message import Message

from toolrail.abridged import outcome_of
from toolrail.payloads import chunks
from toolrail.v1 import coordinator_pb2 as api
from toolrail.v1.event_pb2 import Event, Outcome

M = TypeVar("M", bound=Message)

BUDGET_BYTES = 3 * 2**20
_SHORT_OUTPUT = 1000


def serialize(response: Message) -> bytes:
    """A response that is within the budget costs nothing more than its serializing."""
    data = response.SerializeToString()
    if (excess := len(data) - BUDGET_BYTES) <= 0:
        return data
    match response:
        case api.GetRunResponse() | api.StartRunResponse():
            _abridge_runs([response.run], excess)
        case api.ExecuteCallsResponse():
            response.results = ""
            _abridge_runs([response.run], response.ByteSize() - BUDGET_BYTES)
        case api.GetSessionResponse():
            _abridge_runs(response.runs, excess)
        case api.ListFailedCallsResponse():
            _abridge_calls(response.calls, excess)
        case api.ListEventsResponse() | api.WatchSessionResponse():
            _abridge_events(response, excess)
    return response.SerializeToString()


def in_parts(whole: api.CallView | Event) -> Iterator[api.ReadResultsResponse]:
    """This takes the result out of `whole`."""
    result = ""
    if outcome := outcome_of(whole):
        result, outcome.result = outcome.result, ""
    call, event = (0, whole.number) if isinstance(whole, Event) else (whole.call.number, 0)
    parts = list(zip_longest(chunks(result), chunks(whole.SerializeToString())))
    for place, (text, rest) in enumerate(parts, 1):
        is_last = place == len(parts)
        yield api.ReadResultsResponse(call=call, event=event, text=text, rest=rest, is_last=is_last)


def _abridge_runs(runs: Sequence[api.RunView], excess: int) -> None:
    long = [run for run in runs if len(run.output) > _SHORT_OUTPUT]
    excess = _shrink(long, _withhold_output, excess)
    _abridge_calls([call for run in runs for call in run.calls], excess)


def _abridge_calls(calls: Sequence[api.CallView], excess: int) -> None:
    """Only a call that has ended will read the same when it is asked for again."""
    ended = [call for call in calls if call.ended]
    _shrink(ended, _withhold_words, _shrink(ended, _withhold_outcomes, excess))


def _abridge_events(page: api.ListEventsResponse | api.WatchSessionResponse, excess: int) -> None:
    """A page stops at the event that fills it, so only the size of one event can matter."""

    def withhold(event: Event) -> None:
        if (outcome := outcome_of(event)) and (outcome.result or outcome.memory):
            _withhold(outcome)
            page.abridged.append(event.number)
        elif event.run_ended.output:
            ended = event.run_ended
            ended.withheld_bytes, ended.output = len(ended.output.encode()), ""
            page.abridged.append(event.number)

    _shrink(page.events, withhold, excess)


def _shrink(messages: Sequence[M], withhold: Callable[[M], None], excess: int) -> int:
    """Withhold from the largest first, and no more than is needed. Gives the excess left."""
    if excess > 0:
        sized = [(message.ByteSize(), message) for message in messages]
        for size, message in sorted(sized, key=lambda each: -each[0]):
            withhold(message)
            if (excess := excess - size + message.ByteSize()) <= 0:
                break
    return excess


def _withhold_output(run: api.RunView) -> None:
    """The output of a run that a tool ended is a second copy of that tool's result."""
    output = run.output
    for call in reversed(run.calls):
        if call.ended and call.attempts and call.attempts[-1].result == output:
            run.output, run.output_call = "", call.call.number
            return


def _withhold_outcomes(call: api.CallView) -> None:
    for outcome in _outcomes(call):
        if outcome.result or outcome.memory or outcome.detail:
            _withhold(outcome)
            call.is_abridged = True


def _withhold(outcome: Outcome) -> None:
    size = outcome.ByteSize()
    outcome.result = outcome.detail = ""
    outcome.memory.clear()
    outcome.withheld_bytes = size - outcome.ByteSize()


def _withhold_words(call: api.CallView) -> None:
    call.is_abridged = True
    call.call.arguments = call.call.raw_arguments = call.checkpoint = ""
    for reference in call.call.references:
        reference.value = ""
    for outcome in _outcomes(call):
        outcome.cause = ""
    if call.HasField("failure"):
        call.failure.message = ""


def _outcomes(call: api.CallView) -> list[Outcome]:
    return [*call.checks, *call.attempts, *call.late_outcomes, *call.hooks]
