"""Putting a stream's fragments together as calls, though its indexes and ids may be wrong.

- An id that was seen under the same index, or with no index, names its call.
- A name under a new index or a new id opens a call, and so does another name after arguments.
- But a call with no arguments yet goes on in a fragment with its name, and its id or its index.
- With no id to tell by, a name and a new object after a whole one are a second call.
- Arguments under an index that no call has belong to the latest call.

What stays ambiguous lands in one call as two objects, and `arguments` refuses it.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field, replace

from toolrail_coordinator.core.decoding.values import join_surrogates

Index = int | str | None

_MOST_NAME_PIECES = 64
_SAME_INDEX = "told it from an earlier call with the same index"
_OTHER_INDEX = "joined fragments with different indexes"


@dataclass(slots=True)
class WrittenCall:
    """A call as far as the model has written it."""

    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    repairs: dict[str, None] = field(default_factory=dict)
    fault: str = ""
    """Why it cannot run whatever its arguments are, in a sentence for the model."""
    markup: str = ""
    """The text that it was found in, if that had a fault."""
    is_cut_off: bool = False
    names: tuple[str, ...] = ()
    """The pieces that its name was joined from, if there were several."""

    @property
    def arguments(self) -> str:
        return join_surrogates("".join(self.pieces))

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


@dataclass(slots=True)
class _Draft:
    """A call, and how far its brackets have got. They are counted only when someone asks."""

    call: WrittenCall
    is_renamed: bool = False
    """Whether its name came again, with no id to tell by, since its last arguments."""
    _counted: int = 0
    _depth: int = 0
    _quote: str = ""
    _is_escaped: bool = False
    _has_members: bool = False

    def is_open(self) -> bool:
        self._count()
        return self._depth > 0 or bool(self._quote)

    def is_whole(self) -> bool:
        """An empty object is not: servers send one ahead of the real arguments."""
        return not self.is_open() and self._has_members

    def _count(self) -> None:
        for character in "".join(self.call.pieces[self._counted :]):
            if self._is_escaped:
                self._is_escaped = False
            elif self._quote:
                self._is_escaped = character == "\\"
                self._quote = "" if character == self._quote else self._quote
            elif character in "\"'":
                self._quote, self._has_members = character, True
            else:
                self._depth += (character in "{[") - (character in "}]")
        self._counted = len(self.call.pieces)


class Assembly:
    def __init__(self) -> None:
        self.calls: list[WrittenCall] = []
        self._latest: _Draft | None = None
        self._by_index: dict[Index, _Draft] = {}
        self._by_id: dict[str, _Draft] = {}
        self._by_both: dict[tuple[Index, str], _Draft] = {}

    def add(self, index: Index, id: str, name: str, arguments: str) -> None:
        if name:
            draft = self._for_name(index, id, name, arguments)
            _add_name(draft, id, name)
        elif arguments or id:
            draft = self._for_arguments(index, id, arguments)
        else:
            return
        if arguments:
            if draft.is_renamed:
                draft = self._after_name(draft, index, arguments)
            draft.call.pieces.append(arguments)
        if id and not draft.call.id:
            draft.call.id = id
            self._by_id[id] = self._by_both[index, id] = draft

    def _find(self, index: Index, id: str) -> _Draft | None:
        if index is None:
            return self._by_id.get(id) or self._latest
        return (id and self._by_both.get((index, id))) or self._by_index.get(index)

    def _for_name(self, index: Index, id: str, name: str, arguments: str) -> _Draft:
        draft = self._find(index, id)
        if draft is None:  # some servers count fragments, not calls, or send a call again
            draft = self._by_id.get(id)
            if draft and (_goes_on(draft, name, arguments) or _repeats(draft, name, arguments)):
                return _repaired(draft, _OTHER_INDEX)
        elif id and draft.call.id and id != draft.call.id:
            if (arguments or index is not None) and _goes_on(draft, name, arguments):
                return _repaired(draft, "joined fragments with different ids")
        elif not (draft.call.pieces and draft.call.name) or name == draft.call.name:
            return draft
        return self._open(index)

    def _for_arguments(self, index: Index, id: str, arguments: str) -> _Draft:
        draft, latest = self._find(index, id), self._latest
        if draft is latest and draft:
            return draft
        if latest is None:
            return self._open(index)
        if draft is None:
            draft = self._by_id.get(id)
            if not draft and (not arguments or (_opens_object(arguments) and latest.is_whole())):
                return self._open(index)  # its name may follow
            draft = draft or latest
        elif not id and not latest.call.pieces and _opens_object(arguments) and draft.is_whole():
            draft = self._by_index[index] = latest
        else:
            return draft
        return _repaired(draft, _OTHER_INDEX)

    def _after_name(self, draft: _Draft, index: Index, arguments: str) -> _Draft:
        draft.is_renamed = False
        if _opens_object(arguments) and draft.is_whole() and arguments != draft.call.arguments:
            name, draft = draft.call.name, self._open(index)
            draft.call.name = name
        return draft

    def _open(self, index: Index) -> _Draft:
        draft = self._latest = _Draft(WrittenCall())
        if index in self._by_index:
            _repaired(draft, _SAME_INDEX)
        self._by_index[index] = draft
        self.calls.append(draft.call)
        return draft


def told_apart(calls: Iterable[WrittenCall], tools: Container[str]) -> Iterator[WrittenCall]:
    """A name that came in pieces, each of them a tool, was calls with no arguments and then one."""
    for call in calls:
        if call.names and call.name not in tools and all(name in tools for name in call.names):
            yield from (WrittenCall(name=name) for name in call.names[:-1])
            yield replace(call, name=call.names[-1], repairs={_SAME_INDEX: None})
        else:
            yield call


def _add_name(draft: _Draft, id: str, name: str) -> None:
    call = draft.call
    if name == call.name:
        draft.is_renamed = not (id and call.id)
        _repaired(draft, "dropped a repeat of the name")
    elif call.name:
        call.names = (*(call.names or [call.name])[-_MOST_NAME_PIECES:], name)
        call.name = name if name.startswith(call.name) else call.name + name
        _repaired(draft, "joined the pieces of the name")
    else:
        call.name = name


def _goes_on(draft: _Draft, name: str, arguments: str) -> bool:
    """Whether a fragment that is labelled as a new call can only be more of this one."""
    if name != draft.call.name:
        return False
    if not draft.call.pieces:
        return True
    return bool(arguments) and not arguments.lstrip().startswith('{"') and draft.is_open()


def _repeats(draft: _Draft, name: str, arguments: str) -> bool:
    return bool(arguments) and name == draft.call.name and arguments == draft.call.arguments


def _opens_object(arguments: str) -> bool:
    return arguments.lstrip().startswith("{")


def _repaired(draft: _Draft, repair: str) -> _Draft:
    draft.call.repairs[repair] = None
    return draft
