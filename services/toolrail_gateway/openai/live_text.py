"""What of a run's replies can be streamed. Text that has been sent cannot be taken back.

- Prose goes out as it is written. From anything that may be a call's markup on, a reply's text
  waits until the reply is in the log, which holds it without the markup.
- What the model says before its calls stays, and a blank line follows it.
- A reply that is dropped must be begun again in the same words, or the stream is spoiled.
"""

import re
import string

from toolrail.v1.event_pb2 import Event, TextDelta

_MARKUP = re.compile(
    r"""<[|/A-Za-z] | \[TOOL_CALLS | ^[ ]*(?: \{ | \[\s*(?:\{|$|[\w.-]+\() | ```(?:json|tool) )
    | \A\s*(?: [\w.-]+\( | ``` )""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_WITHIN_A_WORD = string.ascii_letters + string.digits + string.punctuation


class LiveText:
    def __init__(self) -> None:
        self.is_spoiled = False
        self._request, self._draft, self._is_held = 0, "", False
        self._sent = ""
        """Of the reply that is being written, or of the last one if `_is_whole`."""
        self._is_whole = self._owes_break = False

    def after(self, event: Event) -> str:
        """What can be sent now."""
        if event.HasField("text_delta"):
            self._move_on()
            return self._extend(self._settled(event.text_delta))
        if not event.HasField("model_replied") or (self._is_whole and not event.model_replied.text):
            return ""
        self._move_on()
        reply = event.model_replied
        self.is_spoiled |= not self._begins(reply.text)
        more = self._extend(reply.text.rstrip() if reply.calls else reply.text)
        self._is_whole = True
        return more

    def rest(self, answer: str) -> str:
        """What is still to be sent of the answer."""
        if not self._begins(answer):
            self._move_on()
        self.is_spoiled |= not self._begins(answer)
        return self._extend(answer)

    def _settled(self, delta: TextDelta) -> str:
        """The reply so far, less any markup and a last word that may yet turn into some."""
        if delta.request != self._request:
            self._request, self._draft, self._is_held = delta.request, "", False
        if self._is_held:
            return ""
        self._draft += delta.text
        whole_words = self._draft.rstrip(_WITHIN_A_WORD)
        start = len(self._sent) if whole_words.startswith(self._sent) else 0
        if found := _MARKUP.search(whole_words, start):
            self._is_held, whole_words = True, whole_words[: found.start()]
        return whole_words.rstrip()

    def _move_on(self) -> None:
        if self._is_whole:
            self._owes_break |= bool(self._sent)
            self._sent, self._is_whole = "", False

    def _begins(self, text: str) -> bool:
        return text.lstrip().startswith(self._sent.strip())

    def _extend(self, text: str) -> str:
        sent = self._sent.lstrip()
        if self.is_spoiled or (sent and not text.lstrip().startswith(sent)):
            return ""
        more = text.lstrip()[len(sent) :] if sent else text[len(self._sent) :]
        self._sent += more
        if more and self._owes_break:
            self._owes_break, more = False, f"\n\n{more}"
        return more
