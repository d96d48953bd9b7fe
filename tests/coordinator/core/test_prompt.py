import hashlib
import json
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import REQUEST, pinned, read
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.messages import Replied, Result, Said
from toolrail_coordinator.core.prompt import Prompt


def add(prompt, kind, text):
    match kind:
        case "pin":
            pin = pinned([read("f", description=text)] if len(text) % 2 else [])
            pin.agent.instructions = text
            prompt.pin(pin)
        case "input":
            prompt.messages.append(Said(text))
        case "reply":
            prompt.messages.append(
                Replied(pb.ModelReplied(text=text, calls=[pb.Call(id=text)] * (len(text) % 2)))
            )
        case "result":
            prompt.messages.append(Result(text, pb.CallEnded(outcome=pb.Outcome(result=text))))


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(["pin", "input", "reply", "result"]), st.text()), max_size=8)
)
def test_the_digest_is_the_sha_256_of_the_body(additions):
    prompt = Prompt()
    prompt.messages.append(Said("Hello."))
    for kind, text in additions:
        add(prompt, kind, text)
        body = prompt.body(REQUEST)
        assert prompt.request_digest(REQUEST) == hashlib.sha256(body).digest()[:16]
        assert json.loads(body)["model"] == "m"


def test_the_bytes_that_stored_logs_were_hashed_over_never_change():
    prompt = Prompt()
    prompt.messages.append(Said("Où?"))
    prompt.pin(pinned([read("f", {"type": "object"}, description="Find.")]))
    prompt.messages.append(
        Replied(pb.ModelReplied(calls=[pb.Call(id="a", name="f", arguments="{ }")]))
    )
    prompt.messages.append(
        Result("a", pb.CallEnded(failure=pb.Failure(error="timeout", message="Late.")))
    )
    prompt.messages.append(Replied(pb.ModelReplied(text="Here.", reasoning="Hidden.")))
    assert prompt.body(REQUEST).decode() == (
        '{"messages":[{"role":"system","content":"Help."},{"role":"user","content":"Où?"},'
        '{"role":"assistant","content":null,"tool_calls":'
        '[{"id":"a","type":"function","function":{"name":"f","arguments":"{ }"}}]},'
        '{"role":"tool","tool_call_id":"a","content":'
        r'"{\"error\":\"timeout\",\"message\":\"Late.\",\"retryable\":false}"},'
        '{"role":"assistant","content":"Here."}],'
        '"tools":[{"type":"function","function":'
        '{"name":"f","description":"Find.","parameters":{"type":"object"}}}],'
        '"model":"m","stream":true,"stream_options":{"include_usage":true}}'
    )


def test_the_ending_digest_covers_memory_in_any_order():
    digest = partial(Prompt().ending_digest, output=None)
    assert digest({"a": "1", "b": "2"}) == digest({"b": "2", "a": "1"}) != digest({"a": "1"})
