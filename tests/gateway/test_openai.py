"""Agents as models, through the unmodified `openai` client."""

import asyncio
import json
import uuid

import openai
import pytest

from tests.rig.console import gateway, visitor
from tests.rig.fleet import KEY, until
from tests.rig.model import call, script


@pytest.fixture(scope="module")
async def url(fleet):
    async with gateway(fleet.coordinators[0].address) as url:
        yield url


@pytest.fixture(scope="module")
async def api(url):
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as api:
        yield api


@pytest.fixture
def label():
    return uuid.uuid4().hex


def said(*texts):
    """The user's and the assistant's, in turn."""
    return [
        {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)
    ]


async def ask(api, *texts, model="agent", **options):
    return await api.chat.completions.create(model=model, messages=said(*texts), **options)


def answer(completion):
    return completion.choices[0].message.content


def session(completion):
    return completion.toolrail["session_id"]


async def pieces(stream):
    return [e.choices[0].delta.content async for e in stream if e.choices[0].delta.content]


def prompt(fleet, completion):
    messages = json.loads(fleet.model.requests[session(completion)][-1])["messages"]
    return [each["content"] for each in messages[1:]]


def writing(label, **answer):
    return script([call("write", label=label)], **{"text": "Done."} | answer)


def writes(fleet, label):
    return len(fleet.journal(what="start", label=label))


async def test_agents_are_listed_as_models(api):
    assert {"agent", "brief"} <= {each.id async for each in api.models.list()}
    assert (await api.models.retrieve("brief")).owned_by == "app"


async def test_a_completion_is_a_whole_run_with_its_usage(api, client):
    completion = await ask(
        api,
        script([call("describe_shared")]),
        user="ann",
        extra_body={"toolrail": {"context": {"token": "abc"}}},
    )
    seen = json.loads(*json.loads(answer(completion)))
    assert (seen["user"], seen["values"]) == ("ann", {"token": 3})
    assert (completion.choices[0].finish_reason, completion.usage.total_tokens) == ("stop", 36)
    assert (await client.get_run(session(completion))).output == answer(completion)


async def test_system_messages_parts_and_sampling_reach_the_model(fleet, api):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    messages = [
        {"role": "system", "content": "Be terse."},
        {"role": "assistant", "content": "Welcome."},
        {"role": "user", "content": parts},
    ]
    completion = await api.chat.completions.create(
        model="brief", messages=messages, temperature=0, max_tokens=50, top_p=1, store=True
    )
    assert answer(completion) == "You said: One\nTwo"
    *_, welcome, instructions, _ = prompt(fleet, completion)
    assert welcome == "Welcome." and instructions.endswith("Be terse.")
    request = json.loads(fleet.model.requests[session(completion)][0])
    assert (request["temperature"], request["max_tokens"]) == (0, 50)


async def test_a_stream_has_live_text_then_its_finish_and_usage(fleet, api, label):
    first = {"text": "Let me look.", "calls": [call("read", label="a", until=label)]}
    stream = await ask(
        api,
        script(first, text="It is on its way to you.", pause=0.01),
        stream=True,
        stream_options={"include_usage": True},
    )
    chunks = []
    async for chunk in stream:
        chunks.append(chunk)
        if chunk.choices and (chunk.choices[0].delta.content or "").endswith("look."):
            (fleet.folder / label).touch()  # so the text came while the run was under way
    *deltas, last, usage = chunks
    text = "".join(each.choices[0].delta.content for each in deltas)
    assert text == "Let me look.\n\nIt is on its way to you."
    assert (last.choices[0].finish_reason, usage.usage.total_tokens) == ("stop", 36)
    assert len({each.id for each in chunks}) == 1
    first_input = script(first, text="It is on its way to you.", pause=0.01)
    assert session(await ask(api, first_input, text, "Thanks")) == session(last)


async def test_a_typed_answer_is_streamed_only_once_it_is_accepted(api):
    steps = script({"text": '{"days": 3}', "pause": 0.01}, text='{"days": 14}')
    assert await pieces(await ask(api, steps, model="typed", stream=True)) == ['{"days": 14}']


async def test_a_reply_that_breaks_off_and_is_written_again_is_sent_once(api):
    steps = script(text="One two three four.", pause=0.02, faults=["break"])
    assert "".join(await pieces(await ask(api, steps, stream=True))) == "One two three four."


async def test_a_reply_that_comes_back_different_is_an_error_with_the_answer(fleet, api, label):
    broken = {"text": "It costs 5 euros", "unfinished_until": label, "faults": ["break"]}
    steps = iter([broken, {"text": "No."}])
    fleet.model.players[label] = lambda _: next(steps)
    with pytest.raises(openai.APIError) as caught:
        async for chunk in await ask(api, label, stream=True):
            if chunk.choices[0].delta.content:
                fleet.model.gates[label].set()
    assert (caught.value.code, caught.value.body["toolrail"]["answer"]) == ("reply_dropped", "No.")


async def test_a_resent_history_goes_on_in_its_session(fleet, api, client, label):
    first = await ask(api, writing(label))
    second = await ask(api, writing(label), "Done.", "Thanks")
    third = await ask(api, writing(label), "Done.", "Thanks", answer(second), "Bye")
    assert session(first) == session(second) == session(third)
    assert label in prompt(fleet, third) and writes(fleet, label) == 1
    assert (await client.replay(session(third))).runs == 3


async def test_a_history_from_elsewhere_is_only_text(fleet, api, client, label):
    completion = await ask(api, writing(label), "Done.", "Thanks")
    assert prompt(fleet, completion) == [writing(label), "Done.", "Thanks"]
    assert not writes(fleet, label)
    assert not (await client.replay(session(completion))).divergence
    assert await client.import_sessions(await client.export_session(session(completion)))
    assert (await client.what_if(session(completion), ask="never")).steps
    assert session(
        await ask(api, writing(label), "Done.", "Thanks", answer(completion), "Bye")
    ) == session(completion)


async def test_users_with_the_same_words_are_never_mixed(fleet, api, label):
    secret = script([call("describe_shared")], text=label)
    ann, bob = [await ask(api, secret, user=each) for each in ("ann", "bob")]
    for first, user in ((ann, "ann"), (bob, "bob")):
        assert session(await ask(api, secret, label, "More", user=user)) == session(first)
    own_key = api.with_options(api_key=await fleet.key("run"))
    keyed = await ask(own_key, secret)
    strangers = [session(await ask(api, secret)) for _ in range(2)]
    either = await ask(api, secret, label, "More")
    assert session(either) not in strangers and prompt(fleet, either) == [secret, label, "More"]
    assert session(await ask(own_key, secret, label, "More")) == session(keyed)


async def test_regenerating_writes_the_answer_again_but_not_the_write(fleet, api, client, label):
    history = [label, f"You said: {label}", writing(label)]
    await ask(api, label)
    completions = [await ask(api, *history) for _ in range(3)]
    assert [answer(each) for each in completions] == ["Done."] * 3
    assert len(set(map(session, completions))) == 3 and writes(fleet, label) == 1
    assert session(await ask(api, *history, "Done.", "Thanks")) == session(completions[-1])
    assert not (await client.replay(session(completions[-1]))).divergence


async def test_an_edit_leaves_later_turns_behind_and_asks_before_repeating_them(fleet, api, label):
    opening = script([call("read", label="kept")], text=label)
    await ask(api, opening)
    await ask(api, opening, label, writing(label))
    edited = await ask(api, opening, label, "Never mind")
    assert prompt(fleet, edited) == [opening, None, "kept", label, "Never mind"]
    again = await ask(api, opening, label, writing(label, text="Done again."))
    assert "It repeats a call" in answer(again) and writes(fleet, label) == 1


async def test_a_sub_agents_write_is_not_repeated_either(fleet, api, label):
    options = {"model": "boss", "extra_body": {"toolrail": {"conversation": label}}}
    await ask(api, script([call("hand", task=writing(label))]), **options)
    edited = await ask(api, script([call("hand", task=writing(label, text="Again."))]), **options)
    assert edited.toolrail["pending"][0]["tool"] == "write" and writes(fleet, label) == 1


async def test_a_named_conversation_knows_its_first_turn_too(fleet, api, label):
    named = {"extra_body": {"toolrail": {"conversation": label}}}
    for _ in range(2):
        assert answer(await ask(api, writing(label), **named)) == "Done."
    edited = await ask(api, writing(label, text="Done again."), **named)
    assert edited.toolrail["status"] == "waiting" and writes(fleet, label) == 1


async def test_equal_requests_are_separate_unless_they_have_one_key(fleet, api, label):
    for _ in range(2):
        await ask(api, writing(label))
    keyed = [
        await ask(api, writing(label), extra_headers={"Idempotency-Key": "k"}) for _ in range(2)
    ]
    assert keyed[0].id == keyed[1].id and writes(fleet, label) == 3
    with pytest.raises(openai.ConflictError, match="several equal requests"):
        await ask(api, writing(label), extra_headers={"x-stainless-retry-count": "1"})


async def test_the_clients_own_retry_finds_the_run_of_its_first_try(fleet, url, label):
    async def open_the_gate_on_a_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            await until(lambda: writes(fleet, label))
            (fleet.folder / label).touch()

    http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [open_the_gate_on_a_retry]})
    options = {"api_key": KEY, "timeout": 0.5, "max_retries": 6, "http_client": http}
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", **options) as impatient:
        completion = await ask(impatient, script([call("write", label=label, until=label)]))
    assert answer(completion) == json.dumps([label]) and writes(fleet, label) == 1


async def test_a_question_is_the_answer_and_the_next_message_answers_it(api, client, label):
    steps = script([call("ask_user", question=f"Which {label}?")])
    asked = await ask(api, steps, model="curious")
    assert (answer(asked), asked.toolrail["status"]) == (f"Which {label}?", "waiting")
    history = [steps, answer(asked), "The red one"]
    answered = await ask(api, *history, model="curious")
    assert answer(answered) == '["The red one"]'
    after = await ask(api, *history, answer(answered), "Thanks", model="curious")
    assert session(after) == session(asked)


async def test_only_an_approver_lets_a_waiting_run_go_on(fleet, api, client, label):
    steps = script([call("guarded_write", label=label)], text="Done.")
    waiting = await ask(api, steps)
    assert "waits for approval" in answer(waiting)
    history = [steps, answer(waiting), "Yes, I approve"]
    still = await ask(api, *history)
    assert still.toolrail["pending"] == waiting.toolrail["pending"] and not writes(fleet, label)
    await client.approve(*(await client.get_run(session(waiting))).pending, by="boss")
    await client.wait(session(waiting))
    later = await ask(api, *history, answer(still), "And now?")
    assert session(later) == session(waiting) and writes(fleet, label) == 1


async def test_closing_a_stream_withdraws_the_run_but_spares_a_write(fleet, api, client, label):
    steps = script([call("write", label=label, until=label)], [call("write", label="never")])
    named = {"extra_body": {"toolrail": {"conversation": label}}}
    stream = await ask(api, steps, stream=True, **named)
    (started,) = await until(lambda: fleet.journal(what="start", label=label))
    await stream.close()

    async def is_withdrawn():
        return any(e.HasField("cancel_requested") for e in await client.events(started["session"]))

    await until(is_withdrawn)
    (fleet.folder / label).touch()
    run = await client.wait(started["session"])
    assert (run.status, [each.result for each in run.calls]) == ("cancelled", [label])
    regenerated = await ask(api, steps, **named)
    assert "It repeats a call" in answer(regenerated) and writes(fleet, label) == 1


async def test_a_stopped_run_is_cut_short_and_a_failed_one_is_an_error(fleet, api, label):
    stopped = await ask(api, script(text="Half", finish="length"))
    assert (answer(stopped), stopped.choices[0].finish_reason) == ("Half", "length")
    failing = script([call("write", label=label)], refusal="no")
    with pytest.raises(openai.InternalServerError) as caught:
        await ask(api, failing)
    assert (caught.value.code, writes(fleet, label)) == ("run_failed", 1)
    with pytest.raises(openai.APIError, match="The run failed"):
        await pieces(await ask(api, script(refusal="no"), stream=True))


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("options", "status", "param"),
    [
        ({"model": "nobody"}, 404, None),
        ({"model": "nobody", "stream": True}, 404, None),
        ({"n": 2}, 400, "n"),
        ({"stop": "\n"}, 400, "stop"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 400, "tools"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format"),
        ({"extra_body": {"top_k": 3}}, 400, "top_k"),
        ({"extra_body": {"toolrail": {"contxt": {}}}}, 400, "toolrail.contxt"),
        ({"temperature": 3}, 400, "temperature"),
        ({"stream_options": {"include_usage": True}}, 400, "stream_options"),
        ({"messages": []}, 400, "messages"),
        ({"messages": said("Hi", "Hello")}, 400, "messages"),
        ({"messages": said(IMAGE)}, 400, "messages[0].content[0]"),
        ({"messages": [{"role": "tool", "content": "1"}]}, 400, "messages[0]"),
        ({"messages": said("x" * 15 * 2**20)}, 413, None),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, None),
        ({"extra_headers": {"Origin": "http://elsewhere.test"}}, 403, None),
    ],
    ids=range(17),
)
async def test_errors_have_openais_shape_and_status(api, options, status, param):
    with pytest.raises(openai.APIStatusError) as caught:
        await api.chat.completions.create(**{"model": "agent", "messages": said("Hi")} | options)
    assert (caught.value.status_code, caught.value.param) == (status, param)
    assert set(caught.value.body) == {"message", "type", "param", "code"}


async def test_the_consoles_cookie_opens_neither_api(url):
    async with visitor(url) as person:
        asked = [person.request("GET", "/v1/models"), person.request("POST", "/mcp", json={})]
        assert [each.status for each in await asyncio.gather(*asked)] == [401, 401]
