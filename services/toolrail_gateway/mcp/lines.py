"""A session takes one batch at a time, so calls that come together, or wait together, make one.

They queue here and not at the coordinator, so that a cancel finds them.
"""

from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from toolrail_gateway.mcp.parties import Member, Party

_GATHERING_SECONDS = 0.005
"""A client sends the calls of one reply within about this long."""


class Lines:
    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[Party]] = {}

    @contextmanager
    def joined(self, line: Hashable, member: Member) -> Iterator[Party]:
        """The next party starts when all of this one have left."""
        parties = self._lines.setdefault(line, deque())
        if not (parties and parties[-1].takes(member)):
            parties.append(Party())
        (party := parties[-1]).members.append(member)
        if len(parties) == len(party.members) == 1:
            party.start_in(_GATHERING_SECONDS if member.may_share else 0)
        try:
            yield party
        finally:
            party.leave(member)
            if not party.members:
                was_first = party is parties[0]
                parties.remove(party)
                if not parties:
                    del self._lines[line]
                elif was_first:
                    parties[0].start_in(0)
