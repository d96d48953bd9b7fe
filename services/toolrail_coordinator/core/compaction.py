"""Keeping the prompt within its budget. The log keeps everything.

1. A new result that is too large is clipped to a preview.
2. When the prompt is full, old results are masked: many at once, since each batch costs the
   server's cache everything after its first result.
3. If that would free too little, the oldest messages give way to a summary. A reply and its
   results go together, and the run's input and added instructions stay.
"""

from collections.abc import Sequence
from itertools import accumulate

from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.budget import Budget, fair_share
from toolrail_coordinator.core.messages import (
    Instructed,
    Message,
    Replied,
    Result,
    Said,
    digest_of,
    text_of,
)
from toolrail_coordinator.core.state import Session
from toolrail_coordinator.core.tokens import estimate, fitting

_TARGET = 0.5
_ENOUGH = 0.7
"""Shares of the messages' budget: what a compaction aims for, and what masking must reach."""
_NOTE_TOKENS = 80
_MASK_TOKENS = 60


def clip(session: Session, budget: Budget, reader: str) -> pb.Event | None:
    """The last step's results, each within its budget and all within the step's."""
    messages = session.prompt.messages
    results = [each for each in messages[_last_reply(messages) :] if isinstance(each, Result)]
    if 2 * sum(each.ended.ByteSize() for each in results) <= budget.result:
        return None
    texts = [text_of(each.ended) for each in results]
    sizes = [_tokens(text, budget.result) for text in texts]
    share = int(min(fair_share(sizes, budget.step), budget.result))
    clips = []
    for result, text, size in zip(results, texts, sizes, strict=True):
        if size > max(share, _NOTE_TOKENS):
            kept = fitting(text, max(share - _NOTE_TOKENS, 0))
            if not result.clip or kept < result.clip.kept:
                clips.append(_preview(result.ended.call, text, kept, reader))
    return _clipped(clips, budget)


def mask(session: Session, budget: Budget, reader: str, *, insist: bool = False) -> pb.Event | None:
    """None if it would free too little, unless we `insist`."""
    messages = session.prompt.messages
    size, clips = session.prompt.message_tokens(), []
    for each in messages[: _last_reply(messages)]:
        if size <= _TARGET * budget.messages:
            break
        if (
            isinstance(each, Result)
            and (not each.clip or each.clip.kept)
            and each.tokens > 2 * _MASK_TOKENS
        ):
            note = f"[Hidden to save room. {reader} reads it as r{each.ended.call}.]"
            clips.append(pb.Clip(call=each.ended.call, note=note))
            size -= each.tokens - _MASK_TOKENS
    return _clipped(clips, budget) if insist or size <= _ENOUGH * budget.messages else None


def summary_tokens(budget: Budget) -> int:
    return int(max(min(budget.messages / 6, 3000), 48))


def to_summarise(session: Session, budget: Budget) -> pb.HistorySummarised | None:
    """Which messages to replace. The text is yet to be written."""
    messages = session.prompt.messages
    inputs = _inputs(session, budget)
    freed = [0, *accumulate(0 if at in inputs else m.tokens for at, m in enumerate(messages))]
    cost = summary_tokens(budget) + _NOTE_TOKENS
    whole = session.prompt.message_tokens() + cost

    cuts = [at for at, each in enumerate(messages) if not isinstance(each, Result)]
    if isinstance(messages[-1], Result):
        cuts.append(len(messages))
    last_reply = _last_reply(messages)
    for cut in cuts:  # the model has yet to act on the last step, so that goes only if it must
        if whole - freed[cut] <= budget.messages * (_TARGET if cut < last_reply else 1):
            break
    else:  # the input alone is too large, so losing that step would gain nothing
        cut = last_reply if isinstance(messages[-1], Result) else cut
    if freed[cut] <= cost:
        return None
    return pb.HistorySummarised(messages=cut, kept=[at for at in inputs if at < cut])


def _inputs(session: Session, budget: Budget) -> list[int]:
    """The places of the run's input and added instructions, as far as there is room.

    The earlier input goes first, and then the earlier instructions.
    """
    messages, run = session.prompt.messages, len(session.runs)
    places = [at for at, each in enumerate(messages) if isinstance(each, Said) and each.run == run]
    added = [at for at in places if isinstance(messages[at], Instructed)]
    for kept in (places, added + places[-1:]):
        if sum(messages[at].tokens for at in kept) <= budget.messages / 2:
            return kept
    return added[-1:] + places[-1:]


def _last_reply(messages: Sequence[Message]) -> int:
    places = range(len(messages) - 1, -1, -1)
    return next((at for at in places if isinstance(messages[at], Replied)), 0)


def _tokens(text: str, most: int) -> int:
    """An estimate, which need not be exact past `most`."""
    return estimate(text[: 4 * most + 4].encode())


def _preview(call: int, text: str, kept: int, reader: str) -> pb.Clip:
    note = (
        f"\n[Truncated: this is the first {kept} of {len(text)} characters. "
        f"{reader} can page through, search or select from the rest, as r{call}.]"
    )
    return pb.Clip(call=call, kept=kept, note=note, digest=digest_of(text))


def _clipped(clips: list[pb.Clip], budget: Budget) -> pb.Event | None:
    clipped = pb.ResultsClipped(clips=clips, result_tokens=budget.result)
    return pb.Event(results_clipped=clipped) if clips else None
