"""Words for a person, in a terminal or on a page. Not a public interface."""

import re

from toolrail.v1 import event_pb2 as pb
from toolrail.views import Call

# Control characters other than tab and newline, and those that reorder what is shown.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BEYOND_ASCII = re.compile("[^\x00-\x7f]+")
# Variation selectors and fillers, which Python takes to be printable.
_UNSEEN = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")


def inert(text: str) -> str:
    """The text with anything that a terminal or a browser would obey spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """For what a person approves: `inert`, with invisible characters spelled out too."""
    return _BEYOND_ASCII.sub(lambda found: "".join(map(_shown, found[0])), inert(text))


def _shown(character: str) -> str:
    is_seen = character.isprintable() and not _UNSEEN.match(character)
    return character if is_seen else ascii(character)[1:-1]


def awaited(call: Call) -> str:
    """For someone who cannot see the session of a call that waits for a person."""
    wanted = "an answer" if call.is_question else "approval"
    which = f"{call.name} (call {call.number} of session {call.session_id})"
    return f"{which} waits for {wanted}. {call.message}"


def remark_on(event: pb.Event) -> str | None:
    """What to say of an event that is neither input, a reply nor a result."""
    match event.WhichOneof("kind"):
        case "approval_requested":
            asked = event.approval_requested
            wanted = "an answer" if asked.is_question else "approval"
            return f"Call {asked.call} waits for {wanted}. {asked.reason}"
        case "approval_decided" if event.approval_decided.expired:
            return f"Nobody decided call {event.approval_decided.call} in time."
        case "approval_decided":
            decided = event.approval_decided
            verb = "answered" if decided.answer else "approved" if decided.approved else "denied"
            return f"{decided.by} {verb} call {decided.call}. {decided.reason}"
        case "call_resolved":
            found = event.call_resolved
            fate = "took effect" if found.applied else "did not take effect"
            return f"{found.by} found that call {found.call} {fate}. {found.note}"
        case "feedback_given":
            given = event.feedback_given
            verdict = "the right tool" if given.right_tool else "the wrong tool"
            expected = f", and expected {given.expected_tool}" if given.expected_tool else ""
            return f"{given.by} judged call {given.call} {verdict}{expected}. {given.note}"
        case "reply_corrected":
            return event.reply_corrected.text
        case "attempt_sent" if event.attempt_sent.child:
            return f"Call {event.attempt_sent.call} runs in session {event.attempt_sent.child}."
        case "child_reported":
            return "\n    ".join(
                f"Call {each.call.number} of session {each.session_id} waits for a person."
                for each in event.child_reported.pending
            )
        case "results_clipped":
            calls = ", ".join(str(each.call) for each in event.results_clipped.clips)
            return f"From here on the model sees less of result {calls}."
        case "history_summarised":
            count = event.history_summarised.messages
            return f"From here on the model sees a summary in place of {count} messages."
        case "answer_checked" if event.answer_checked.failure:
            return f"The answer could not be checked. {event.answer_checked.failure}"
        case "call_given_up":
            return f"Call {event.call_given_up.call} is given up, so its on_cancel runs."
        case "hook_ended":
            hook = event.hook_ended
            if hook.outcome.ending == pb.ENDING_RETURNED:
                return f"The on_cancel of call {hook.call} ran."
            return f"The on_cancel of call {hook.call} failed: {hook.outcome.cause or 'it raised'}."
        case "forked" if not event.forked.session_id:
            return "Any runs above are the history that the client sent."
        case "forked":
            return f"Forked here from session {event.forked.session_id}."
        case "restored":
            return "The database was restored from a backup that was made here."
        case "guard_fired":
            return f"{event.guard_fired.reason} The model gets one last reply."
    return None
