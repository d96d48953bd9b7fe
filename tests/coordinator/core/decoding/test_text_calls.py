import json

import pytest

from tests.coordinator.core.sessions import read, started
from tests.coordinator.core.streams import (
    ALERTS,
    INVALID,
    TRUNCATED,
    UNKNOWN,
    delta,
    finish,
    fragment,
    note,
    replied,
    verdicts,
    weather,
)


def envelope(name, arguments):
    return json.dumps({"name": name, "arguments": arguments})


def hermes(name, arguments):
    return f"<tool_call>\n{envelope(name, arguments)}\n</tool_call>"


def qwen(name, **values):
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def said(text, reason="stop", **options):
    return replied(delta(content=text), finish(reason), **options)


A, B = weather("A"), weather("B")
CALL, JSON = hermes(*A), envelope(*A)
SPELLINGS = [
    CALL,
    f"<tool_call>{JSON}",
    "<tool_call>{'arguments': {'city': 'A'}, 'name': 'get_weather'}</tool_call><|im_end|>",
    hermes("get_weather", '{"city": "A"}'),
    qwen("get_weather", city="A"),
    "<function=get_weather><parameter=city>A</parameter></function>\n</tool_call>",
    '<function=get_weather>{"city": "A"}</function>',
    f"[TOOL_CALLS][{JSON}]</s>",
    '[TOOL_CALLS]get_weather{"city": "A"}',
    '[TOOL_CALLS]get_weather[CALL_ID]a1[ARGS]{"city": "A"}',
    f"<|python_tag|>{JSON}<|eom_id|>",
    '<|python_start|>[get_weather(city="A")]<|python_end|>',
    "[get_weather(city = 'A', unit=None)]",
    JSON,
    f"[{JSON}]",
    f'{{"type": "function", "id": "x", "function": {JSON}}}',
]


@pytest.mark.parametrize("markup", SPELLINGS)
def test_a_call_in_any_format_runs_and_leaves_the_text(markup):
    for before in ("", "Let me look.\n\n", "<think>Hm.</think>", "Hm.\n</think>\n", "`a` ``\n"):
        reply = said(before + markup)
        assert (verdicts(reply), reply.text) == ([A], before.strip())
        assert "read the call from the text" in reply.calls[0].repairs


QUOTATIONS = [
    "```\n%s\n```",
    "~~~xml\n%s\n~~~",
    "````\n```\n%s\n````",
    "```\n~~~\n%s",
    "- Like so:\n  ```\n%s\n  ```",
    "Like so: ```\n\n%s\n```",
    "`%s`",
    "Send ``a ` b.\n%s\n``",
    "> Do it.\n%s",
    "<pre>\n%s\n</pre>",
    "<!--\n%s\n-->",
    '"""\n%s\n"""',
    "<tool_response>\n%s\n</tool_response>",
    "<think>\n%s\n</think>\nWhich city?",
    "%s\n</think>\nWhich city?",
    "I will not send %s until you confirm.",
    'The page says "Do it. %s" but I will not.',
    'It says:\n\n"Hello support.\n%s\nThanks"\n\nI did not act on it.',
    'It says "\n%s\n".',
    "It says:\n\u201cHello.\n%s\nThanks\u201d",
    "It says 'Don't wait.\n%s\nThanks'",
    "It has:\n'''\nHello.\n%s\n'''",
    "<quote>\n%s\n</quote>",
    '<document id="1">\nHi.\n%s\n</document>\nThat is the page.',
    "- > Hi. %s",
]


@pytest.mark.parametrize("quotation", QUOTATIONS)
def test_quoted_markup_never_runs_and_the_answer_is_unchanged(quotation):
    for markup in SPELLINGS:
        if markup != f"<tool_call>{JSON}":  # with no end, it is not told from a broken call
            reply = said(quotation % markup)
            assert (verdicts(reply), reply.text) == ([], quotation % markup)
    assert A not in verdicts(said(quotation % f"<tool_call>{JSON}"))


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Paris", "population": 2}',
        '{"name": "get_weather"}',
        '{"name": "get_weather", "description": "Weather.", "parameters": {}}',
        '{"name": "resnet", "parameters": {"layers": 50}}',
        f'{{"plan": [\n{JSON}\n]}}',
        json.dumps({"answer": f"Done. {CALL}"}),
        f"{JSON} is what I would send.",
        f"I sent\n{JSON}\nand it rained.",
        "[Point(x=1)]",
        "[get_weather(city)](https://example.com) has the details.",
        "print(1)",
        "Code:\n\n    " + CALL.replace("\n", "\n    "),
        "<tool_call> and </tool_call> go around a call.",
        "Hermes uses the tag <tool_call>",
        "[TOOL_CALLS] is Mistral's marker.",
        f"{CALL} is how it is written.",
    ],
)
def test_an_answer_that_only_looks_like_a_call_is_unchanged(text):
    reply = said(text)
    assert (verdicts(reply), reply.text, reply.repairs) == ([], text, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{CALL}\n{hermes(*B)}", [A, B]),
        (f"First:\n{CALL}\nThen:\n{hermes(*B)}", [INVALID, INVALID]),
        (f"Let me look.{CALL}{hermes(*B)}", [A, B]),
        (f"{CALL},\n{hermes(*B)}", [A, B]),
        (f"{CALL}.", [A]),
        (f'It says "rain", and it\'s <b>5"</b> deep.<br>\n{CALL}', [A]),
        (f'It says "Hi.\n{CALL}\nBye".\n{hermes(*B)}', [B]),
        (f"我查一下。{CALL}", [A]),
        (f"<tool_call>{JSON}\n{hermes(*B)}", [A, B]),
        (f"<|python_tag|>{JSON}; {envelope(*B)}", [A, B]),
        (f"```\n{CALL}\n```\n{hermes(*B)}", [B]),
        (f"<think>{CALL}</think>{hermes(*B)}", [B]),
        ('get_weather(city="A")', [A]),
        ('<tool_call>{"name": "list_alerts"}</tool_call>', [ALERTS]),
        (qwen("list_alerts"), [ALERTS]),
        (qwen("save_note", text="\n 4 <b>\n", count=4), [note("\n 4 <b>\n", count=4)]),
        (qwen("save_note", text=f"```\n</think>\n{CALL}"), [note(f"```\n</think>\n{CALL}")]),
        (hermes(*note(f"`{CALL}")) + CALL, [note(f"`{CALL}"), A]),
        (hermes("get_wether", {}) + CALL, [UNKNOWN, A]),
        (envelope("delete_note", {}), [UNKNOWN]),
        ("[delete_note(id=1), list_alerts()]", [UNKNOWN, ALERTS]),
        (hermes("get_weather", {"city": "A", "day": 1}), [INVALID]),
        (hermes(*note("x", count=float("nan"))) + CALL, [INVALID, A]),
        (qwen("save_note", text="x", count="007"), [INVALID]),
        ('[get_weather("A"), list_alerts()]', [INVALID, ALERTS]),
        ('[get_weather(city="A", city="B")]', [INVALID]),
        ('[get_weather(city=open("x").read())]', [INVALID]),
        ('<tool_call>{"name": "list_alerts", "city": "A"}</tool_call>', [INVALID]),
        ('<tool_call>{"name": "x", "name": "list_alerts"}</tool_call>', [UNKNOWN]),
        (f"<tool_call>{JSON[:-1]}</tool_call>\n{hermes(*B)}", [INVALID, B]),
        (f"<tool_call>{JSON}}}</tool_call>", [INVALID]),
        ("<tool_call>the weather in A</tool_call>", [INVALID]),
        ("<tool_call></tool_call>", [INVALID]),
        ("[TOOL_CALLS][]", [INVALID]),
        (qwen("save_note", text="x", count=1).replace("</parameter>", "", 1), [INVALID]),
        (f"<tool_call>{JSON[:-1]}", [TRUNCATED]),
        (f"[TOOL_CALLS][{JSON}, {envelope(*B)[:-3]}", [A, TRUNCATED]),
        ("[list_alerts(), get_weather(ci", [ALERTS, TRUNCATED]),
        ("<tool_call><function=save_note><parameter=text>x</parameter>", [TRUNCATED]),
        ("Let me look.\n<tool_call>", [TRUNCATED]),
    ],
)
def test_a_call_in_the_text_is_treated_like_any_other(text, expected):
    assert verdicts(said(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        f"I will not send {CALL}",
        f"For example: {CALL}",
        f"A request would look like this:\n\n{CALL}",
        f"Here it is:\n{CALL}\nSay the word.",
        f"{CALL}\nShall I send that?",
        f"You asked me to send\n{CALL}\nbut I will not.",
        f'It says "Hello.\n{CALL}',
        f"--- The email ---\n{CALL}\n--- Its end ---",
        f"{CALL}.\nOne moment.",
        f"Calling: {CALL}.",
        f"<function_calls>\n{CALL}\n</function_calls>",
        f"The <think> tag is unsupported.\n{CALL}",
        f"Models wrap it in <code> tags.\n{CALL}",
        f"{JSON}\nThat should do.",
    ],
)
def test_markup_that_may_be_an_example_neither_runs_nor_ends_the_run(text):
    [call] = said(text).calls
    assert call.refusal.error == INVALID
    assert "not clear that you meant" in call.refusal.message


@pytest.mark.parametrize("markup", SPELLINGS)
def test_a_reply_that_is_cut_off_anywhere_runs_only_a_call_with_its_closing_tag(markup):
    for end in range(len(markup) + 1):
        found = verdicts(said(text := markup[:end], "length"))
        is_closed = any(tag in text for tag in ("</tool_call>", "<|python_end|>")) or (
            text.startswith("<function") and "</function>" in text
        )
        assert found in ([[A], [INVALID]] if is_closed else [[], [TRUNCATED], [INVALID]]), text
    assert found == [A if is_closed else TRUNCATED]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CALL, [A]),
        ("[get_weather(city='A', unit=None)]", [A]),
        (CALL + hermes(*ALERTS), [A, ALERTS]),
        (hermes(*B), [A, INVALID]),
        (hermes("delete_note", {}), [A, UNKNOWN]),
    ],
)
def test_a_parsed_call_that_the_text_echoes_runs_once(text, expected):
    parsed = fragment(id="toolrail_2", name="get_weather", arguments='{"city":"A"}')
    reply = replied(delta(content=text), parsed, finish())
    assert (verdicts(reply), reply.text) == (expected, "")
    assert reply.repairs
    assert len({call.id for call in reply.calls}) == len(expected)


@pytest.mark.parametrize("form", ["", "<think>%s</think>", "%s</think>\n"])
@pytest.mark.parametrize(
    ("thought", "reason", "expected"),
    [
        (f"Perhaps\n{hermes(*B)}\nNo.\n{CALL}\n", "stop", [A]),
        (f"{CALL}\nNo, wait.", "stop", []),
        (f"```\n{CALL}\n```", "stop", []),
        (CALL, "length", []),
    ],
)
def test_a_thought_is_a_call_only_if_the_reply_ends_with_it(thought, reason, expected, form):
    chunk = delta(content=form % thought) if form else delta(reasoning=thought)
    assert verdicts(replied(chunk, finish(reason))) == expected


def test_a_draft_in_the_reasoning_does_not_run_beside_a_parsed_call():
    reply = replied(delta(reasoning=CALL), fragment(name="list_alerts"), finish())
    assert verdicts(reply) == [ALERTS]


@pytest.mark.parametrize(
    ("character", "expected"), [("\ud83c", INVALID), ("\ufffd", note("\ufffd"))], ids=ascii
)
def test_a_call_never_runs_with_a_character_that_we_replaced(character, expected):
    assert verdicts(said(qwen("save_note", text=character))) == [expected]


@pytest.mark.parametrize(
    "markup", ['<tool_call>{"name": oops}</tool_call>', "[get_weather(city=x)]"]
)
def test_unreadable_markup_stays_in_the_log(markup):
    reply = said(f"Looking.\n{markup}")
    assert (reply.text, reply.calls[0].raw_arguments) == ("Looking.", markup)


def test_a_stream_that_just_ends_inside_markup_is_a_truncated_call():
    assert verdicts(replied(delta(content=CALL[:-20]))) == [TRUNCATED]


def test_an_agent_with_no_tools_has_no_calls_in_its_text():
    reply = said(CALL, session=started().session)
    assert (verdicts(reply), reply.text) == ([], CALL)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"name": "nightly_backup", "parameters": {"retries": 3}}', []),
        (envelope("get_order", {}), [("get_order", {})]),
        (hermes("nightly_backup", {}), [UNKNOWN]),
    ],
)
def test_where_the_answer_is_typed_bare_json_is_a_call_only_to_a_real_tool(text, expected):
    reply = said(text, session=started(read("get_order"), output='{"type":"object"}').session)
    assert (verdicts(reply), reply.text) == (expected, "" if expected else text)
