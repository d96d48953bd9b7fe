"""Which of the markup in a reply's text the model meant as calls.

- Mentioned: a sentence goes on around it. It stays in the text.
- Made: it starts a line or follows a finished sentence, and the reply ends with it.
- In doubt: any other, or one that is set out like an example or follows an unclosed quotation.
  It becomes a refused call, as unreadable markup does: it neither runs nor passes for the answer.

If one is in doubt they all are, since the others may depend on it.
"""

import re
from collections.abc import Collection

from toolrail_coordinator.core.decoding.fragments import WrittenCall
from toolrail_coordinator.core.decoding.passages import Passage, find_passages

IN_DOUBT = (
    "It is not clear that you meant to make this call, so it did not run. To make it, write it "
    "once, alone at the end of your reply. To only show it, put it in a code fence."
)

_FINISHED = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!^\d)[.!?\u3002\uff01\uff1f]\Z")
_COLONS = (":", "\uff1a")
_CLOSERS = tuple("\"'\u201d`~,.)]}")
_EXAMPLE = re.compile(r"\b(?:example|e\.g|would|could|like this|format|syntax)\b", re.IGNORECASE)


def calls_in_text(
    text: str, tools: Collection[str], *, is_cut_off: bool, may_answer_in_json: bool
) -> tuple[str, list[WrittenCall]]:
    """The text less the markup of its calls, and those calls."""
    passages = [each for each in find_passages(text, tools) if not _is_mention(each)]
    if may_answer_in_json:
        passages = [each for each in passages if _cannot_be_an_answer(each, tools)]
    if not passages:
        return text, []
    last = passages[-1].blocks[-1]
    if is_cut_off and passages[-1].ends_text and not last.is_closed:
        last.calls[-1].is_cut_off = True
    return "\n".join(filter(None, _words_around(passages, text))), _calls(passages)


def has_calls(text: str) -> bool:
    """As far as one can tell without knowing the tools."""
    return not all(map(_is_mention, find_passages(text, ())))


def calls_ending(thought: str, tools: Collection[str]) -> list[WrittenCall]:
    """The calls with which a thought ends. Earlier ones were drafts."""
    last = find_passages(thought, tools)[-1:]
    return _calls([each for each in last if each.ends_text and not _is_mention(each)])


def _words_around(passages: list[Passage], text: str) -> list[str]:
    starts = [0, *(each.blocks[-1].end for each in passages)]
    ends = [*(each.blocks[0].start for each in passages), 0 if passages[-1].ends_text else None]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _calls(passages: list[Passage]) -> list[WrittenCall]:
    calls = [call for passage in passages for call in passage.calls]
    if any(map(_is_in_doubt, passages)):
        for call in calls:
            call.fault = call.fault or IN_DOUBT
    return calls


def _cannot_be_an_answer(passage: Passage, tools: Collection[str]) -> bool:
    is_marked = any(block.is_marked for block in passage.blocks)
    return is_marked or any(call.name in tools for call in passage.calls)


def _stands_apart(passage: Passage) -> bool:
    return passage.starts_line or bool(_FINISHED.search(passage.lead))


def _sentence_goes_on(passage: Passage) -> bool:
    return passage.next.islower() or passage.next in _CLOSERS


def _is_mention(passage: Passage) -> bool:
    first = passage.blocks[0]
    if not first.is_marked and not passage.ends_text:
        return bool(passage.lead) or not passage.ends_line
    if _stands_apart(passage):
        return not passage.ends_line and _sentence_goes_on(passage)
    is_set_out = passage.ends_text and (not passage.next or passage.lead.endswith(_COLONS))
    return not (is_set_out and first.calls[0].name)


def _is_in_doubt(passage: Passage) -> bool:
    if passage.may_be_quoted or not (_stands_apart(passage) and passage.ends_text):
        return True
    return passage.lead.endswith(_COLONS) and bool(_EXAMPLE.search(passage.lead))
