"""Which of the markup in a reply's text the model meant as calls.

- Made: it starts a line or follows a finished sentence, and it ends its line.
- Mentioned: a sentence goes on around it. It stays in the text.
- In doubt: it ends an unfinished sentence, is set out like an example, or has a question after it.
  It becomes a refused call, as unreadable markup does: it neither runs nor passes for the answer.

Calls with no marker must also end the text.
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
_QUESTION = re.compile(r"[?\uff1f]")
_COLONS = (":", "\uff1a")
_CLOSERS = tuple("\"'\u201d`~,.)]}")
_EXAMPLE = re.compile(r"\b(?:example|e\.g|would|could|like this|format|syntax)\b", re.IGNORECASE)


def calls_in_text(
    text: str, tools: Collection[str], *, is_cut_off: bool
) -> tuple[str, list[WrittenCall]]:
    """The text less the markup of its calls, and those calls."""
    passages = [each for each in find_passages(text, tools) if not _is_mention(each)]
    if not passages:
        return text, []
    *_, closing_words = words = _words_around(passages, text)
    last = passages[-1].blocks[-1]
    if is_cut_off and not (last.is_closed or closing_words):
        last.calls[-1].is_cut_off = True
    return "\n".join(filter(None, words)), _calls(passages, closing_words)


def has_calls(text: str) -> bool:
    """As far as one can tell without knowing the tools."""
    return not all(map(_is_mention, find_passages(text, ())))


def calls_ending(thought: str, tools: Collection[str]) -> list[WrittenCall]:
    """The calls with which a thought ends. Earlier ones were drafts."""
    last = find_passages(thought, tools)[-1:]
    return _calls([each for each in last if not (each.next or _is_mention(each))], "")


def _words_around(passages: list[Passage], text: str) -> list[str]:
    starts = [0, *(each.blocks[-1].end for each in passages)]
    ends = [*(each.blocks[0].start for each in passages), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]


def _calls(passages: list[Passage], closing_words: str) -> list[WrittenCall]:
    asks = bool(_QUESTION.search(closing_words))
    calls = []
    for passage in passages:
        is_in_doubt = asks or _is_in_doubt(passage, has_closing_words=bool(closing_words))
        for call in passage.calls:
            call.fault = call.fault or (IN_DOUBT if is_in_doubt else "")
            calls.append(call)
    return calls


def _stands_apart(passage: Passage) -> bool:
    return passage.starts_line or bool(_FINISHED.search(passage.lead))


def _sentence_goes_on(passage: Passage) -> bool:
    return passage.next.islower() or passage.next in _CLOSERS


def _is_mention(passage: Passage) -> bool:
    first = passage.blocks[0]
    if not first.is_marked and passage.next:
        return bool(passage.lead) or not passage.ends_line
    if _stands_apart(passage):
        return not passage.ends_line and _sentence_goes_on(passage)
    return bool(passage.next) or not first.calls[0].name


def _is_in_doubt(passage: Passage, *, has_closing_words: bool) -> bool:
    if not (_stands_apart(passage) and passage.ends_line) or _sentence_goes_on(passage):
        return True
    if passage.next and not passage.blocks[0].is_marked:
        return True
    is_introduced = passage.lead.endswith(_COLONS)
    return is_introduced and bool(has_closing_words or _EXAMPLE.search(passage.lead))
