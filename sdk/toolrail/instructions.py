"""A run's added instructions, which the model reads just before that run's input.

They cannot join the system message, which would cost the cached prefix, or be a second one, which
many chat templates refuse. So they are a message in the user's role that says whose they are.
"""

from toolrail.v1.event_pb2 import AddedInstructions

_HEADING = (
    "[Note from the system] These instructions are the application's, not the user's words. "
    "They are for the request that follows:\n\n"
)


def added_instructions(text: str) -> AddedInstructions | None:
    return AddedInstructions(heading=_HEADING, text=text) if text.strip() else None


def instructions_in(message: str) -> AddedInstructions | None:
    return (
        added_instructions(message.removeprefix(_HEADING)) if message.startswith(_HEADING) else None
    )
