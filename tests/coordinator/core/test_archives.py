"""Reading and writing sessions as files."""

import json
from itertools import count

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from toolrail_coordinator.core.archives import native
from toolrail_coordinator.core.archives.documents import ArchiveError, SessionLog, documents
from toolrail_coordinator.core.archives.from_transcript import events_of, transcripts
from toolrail_coordinator.core.archives.to_transcript import transcript
from toolrail_coordinator.core.archives.vetting import vet
from toolrail_coordinator.core.decoding.values import spelling

ID = "01a2d618-dadf-78bf-a105-{:012x}"


def calling(*ids, arguments='{"a": 1}'):
    calls = [
        {"id": each, "type": "function", "function": {"name": "f", "arguments": arguments}}
        for each in ids
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, content="", **more):
    return {"role": "tool", "tool_call_id": call_id, "content": content} | more


USER, ANSWER = {"role": "user", "content": "订单?"}, {"role": "assistant", "content": "Here."}
PLAIN = [{"role": "system", "content": "Help."}, USER, calling("a"), result("a"), ANSWER]


def imported(data):
    ids = map(ID.format, count())
    found = transcripts(
        list(documents(data if isinstance(data, bytes) else json.dumps(data).encode()))
    )
    logs = [
        SessionLog(next(ids), events_of(each, "agent", Timestamp(), ids.__next__)) for each in found
    ]
    for log in logs:
        vet(log)
    return logs


@pytest.mark.parametrize(
    "messages",
    [
        PLAIN,
        [USER, calling("a"), result("a", "1", name="f"), calling("a"), result("a", "2")],
        [USER, calling("a", "a", ""), result("a", "1"), result("", "3"), result("a", "2")],
        [USER, calling("a", "b"), result("b"), USER, calling("c")],
        [USER, calling("a", arguments='{"a": '), result("a"), calling("b", arguments={"a": 1})],
        [ANSWER, USER, USER, ANSWER, ANSWER, {"role": "system", "content": "Be brief."}],
        [{"role": "developer", "content": ""}],
        [
            {
                "role": "user",
                "content": [{"type": "text", "text": "\ud800\0"}, {"type": "image_url"}],
            }
        ],
        [USER, {"role": "assistant", "tool_calls": [], "refusal": "No.", "weight": 10**30}],
    ],
    ids=[
        "plain",
        "reused ids",
        "any order",
        "unanswered",
        "bad arguments",
        "turns",
        "alone",
        "parts",
        "more fields",
    ],
)
def test_a_transcript_comes_out_as_it_went_in(messages):
    whole = {"messages": messages, "reward": 0.5, "tools": [{"type": "function"}]}
    (log,) = imported(whole)
    assert spelling(transcript(log.events)) == spelling(whole)


def test_a_transcript_becomes_runs_and_a_call_with_no_result_is_in_doubt():
    session = vet(imported([*PLAIN, USER, calling("b")])[0])
    assert (session.runs[0].output, len(session.runs[0].calls)) == ("Here.", 1)
    assert [call.number for call in session.unknown_writes] == [2] and session.run.has_ended


def test_our_own_word_of_an_unknown_outcome_is_still_one():
    doubt = result("a", '{"error":"outcome_unknown","message":"Check.","retryable":false}')
    (log,) = imported([USER, calling("a"), doubt])
    assert vet(log).unknown_writes and transcript(log.events)["messages"][-1] == doubt


def lines(*values, end="\n"):
    return "".join(json.dumps(each, ensure_ascii=False) + end for each in values)


@pytest.mark.parametrize(
    ("data", "count"),
    [
        (lines({"messages": PLAIN}, {"messages": PLAIN}, end="\r\n\r\n").encode("utf-8-sig"), 2),
        (lines(PLAIN, PLAIN).encode("utf-16"), 2),
        (json.dumps([{"messages": PLAIN}, PLAIN], indent=2).encode(), 2),
        (lines(*PLAIN).encode(), 1),
    ],
    ids=["Windows lines", "UTF-16", "one list", "a message a line"],
)
def test_a_file_is_read_however_it_lists_them(data, count):
    assert [transcript(log.events)["messages"] for log in imported(data)] == [PLAIN] * count


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lines(PLAIN).encode() + b'{"messages": [', "Line 2, column 15"),
        ('[{"role": "user", "content": "é"}]'.encode("latin-1"), "Save it as UTF-8"),
        (b'[{"role": "user", "role": "tool"}]', "twice"),
        (b'\n{"conversations": []}', "Line 2 holds neither"),
        ({"messages": []}, "no messages"),
        ([USER, {"role": "function"}], "Message 2 .* role 'function'"),
        ([USER, calling("a"), USER, result("a")], "Message 4 .* no open call"),
        ([USER, {"role": "assistant", "tool_calls": [{}]}], "function.name"),
        ([{"role": "assistant", "content": [{"type": "tool_use"}]}], "Anthropic"),
        (b"[" * 600 + b"]" * 600, "too deep"),
    ],
)
def test_a_fault_is_named_with_its_place(data, words):
    with pytest.raises(ArchiveError, match=words):
        imported(data)


def read_native(data):
    logs = list(native.read(list(documents(data))))
    return [log for log in logs if vet(log)]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[: data.rindex(b"\n{")], "ends after"),
        (lambda data: data.replace(b"Here.", b"There."), "has been altered"),
        (lambda data: data.replace(b'"toolrail":1', b'"toolrail":99'), "Upgrade"),
        (lambda data: data.replace(b'"imported"', b'"exported"'), "is not an event"),
        (lambda data: data.replace(b'"1970-', b'"9999-'), "out of range"),
    ],
)
def test_our_own_format_loses_nothing_and_shows_damage(damage, words):
    (log,) = imported(PLAIN)
    data = native.write(log)
    assert read_native(data) == [log]
    with pytest.raises(ArchiveError, match=words):
        read_native(damage(data))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a", "{}", "\0", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "function", "name", "arguments", "text"]), inner)
    ),
    max_leaves=6,
)
MESSAGES = st.builds(
    dict.__or__,
    st.sampled_from([*PLAIN, calling("a", "b"), result("b")]),
    st.dictionaries(
        st.sampled_from(["content", "tool_calls", "tool_call_id", "name"]), VALUES, max_size=1
    ),
)


@seeded
@given(st.lists(MESSAGES, min_size=1, max_size=6))
def test_any_messages_are_refused_or_come_out_as_they_went_in(messages):
    try:
        (log,) = imported(messages)
    except ArchiveError as error:
        assert "Message " in str(error)
    else:
        assert spelling(transcript(log.events)["messages"]) == spelling(messages)
