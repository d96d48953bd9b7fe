"""The parts of a reply's text that are shown or thought, and not said. Nothing in them runs."""

import re

_THINKING = re.compile(r"\s*+<(think|thinking|reasoning)>|\s*+\[(THINK)\]")
# Some chat templates open the block themselves, so the reply has only its end.
_END_OF_THINKING = re.compile(r"^[ \t]*+</think>|</think>[ \t\r]*+$", re.MULTILINE)


def end_of_thinking(text: str) -> int:
    """Where the thinking that opens a text ends: 0 if there is none."""
    at = 0
    while opening := _THINKING.match(text, at):
        closing = f"</{opening[1]}>" if opening[1] else "[/THINK]"
        if (found := text.find(closing, opening.end())) < 0:
            return len(text)
        at = found + len(closing)
    if not at and "</think>" in text and (orphan := _END_OF_THINKING.search(text)):
        return orphan.end()
    return at
