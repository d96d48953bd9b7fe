import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from tests.coordinator.core.sessions import Log, pinned, write, written
from toolrail import Tool
from toolrail.errors import DefinitionError
from toolrail.v1 import event_pb2 as pb
from toolrail_coordinator.core.sameness import keys_of

ANYTHING = {"additionalProperties": True}


def key(template, user="", /, **arguments):
    return keys_of(write("f", ANYTHING, keys=[template]), arguments, user)


def test_the_sessions_user_is_neither_a_parameter_nor_the_models_to_set():
    log = Log()
    log.start(user="c-17")
    log.append(pb.Event(agent_pinned=pinned([write("f", ANYTHING, keys=["{ctx.user}:{user}"])])))
    (call,) = log.reply(written("f", json.dumps({"user": "bob", "ctx.user": "eve"})))
    assert call.made.keys == ["c-17:bob"]


@pytest.mark.parametrize(
    ("template", "parameter", "words"),
    [("{user}", "a", "or ctx.user"), ("{ctx.user}", "ctx.user", "Rename")],
)
def test_a_template_that_could_be_misread_is_refused(template, parameter, words):
    schema = {"properties": {parameter: {}}}
    with pytest.raises(DefinitionError, match=words):
        Tool(name="f", description="", parameters=schema, function=json.dumps, key=template)


@seeded
@given(
    st.lists(st.tuples(*[st.text("a:\\", max_size=2)] * 3), unique=True, min_size=30, max_size=60)
)
def test_different_values_make_different_keys(triples):
    keys = {key("k:{ctx.user}:{a}:{b}", user, a=a, b=b)[0] for user, a, b in triples}
    assert len(keys) == len(triples)


def test_tools_that_split_a_key_differently_still_meet():
    assert key("{a}:{b}", a="a:b", b="c") != key("{a}:{b}", a="a", b="b:c") == key("{a}", a="a:b:c")
    assert key("file:{folder}/{name}", folder="c:/d", name="e") == key("file:{path}", path="c:/d/e")
