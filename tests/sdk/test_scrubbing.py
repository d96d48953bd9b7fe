import base64
import json
import random
from urllib.parse import quote, quote_plus

import pytest
from pydantic import SecretStr

from toolrail import Context, Plain, Secret
from toolrail.payloads import to_json
from toolrail.requesting import as_context
from toolrail.scrubbing import scrubber_for
from toolrail.v1.transport_pb2 import Attempt

TOKEN = "sk-live-0123456789"
AWKWARD = "abcXYZ019\"'\\/ \n\t%&+=é订😀<[]{}:,"


def scrubber(context, **fields):
    return scrubber_for(Attempt(context=as_context(context), **fields))


@pytest.mark.parametrize(
    ("context", "text", "scrubbed"),
    [
        ({"a": "gold", "b": "c-17"}, "gold, id_c-17", "[secret:a], id_[secret:b]"),
        ({"a": 3, "b": "eur", "c": True, "d": None}, "3 eur true null", "3 eur true null"),
        ({"a": Plain("en-GB"), "b": {"$plain": 4096}}, "en-GB 4096", "en-GB 4096"),
        ({"a": "gold", "b": "standard"}, *["golden gold_bar substandard"] * 2),
        ({"a": 4096}, "4096. 4096.0 4096.5 0.4096", "[secret:a]. [secret:a].0 4096.5 0.4096"),
        ({"a": 51.5}, "51.5 151.5 51.55", "[secret:a] 151.5 51.55"),
        ({"token": "standard"}, "substandard", "sub[secret:token]"),
        ({"x": TOKEN}, f"a{TOKEN}b", "a[secret:x]b"),
        ({"x": [{"y": TOKEN}]}, TOKEN, "[secret:x]"),
        ({"db": {"userPassword": "hunter2"}}, "hunter2 hunter22", "[secret:db] hunter22"),
        ({"pin": 1234}, r"1234 912345 \n1234", r"[secret:pin] 912345 \n[secret:pin]"),
        ({"tier": Secret("gold")}, "gold golden", "[secret:tier] golden"),
        ({"tier": SecretStr("gold")}, "gold", "[secret:tier]"),
        ({"a": Plain({"token": TOKEN, "b": Secret(7)})}, f"{TOKEN} 7", f"{TOKEN} [secret:a]"),
        ({"a": f"Bearer {TOKEN}"}, f"{TOKEN}, Bearer {TOKEN}", "[secret:a], [secret:a]"),
        ({"dsn": "postgresql://me:p%40ss-1@db/app"}, "me p@ss-1", "me [secret:dsn]"),
        ({"account": json.dumps({"private_key_id": TOKEN})}, TOKEN, "[secret:account]"),
        ({"a": Secret('{"pw":"hunter2","v":1}')}, "hunter2 1", "[secret:a] 1"),
        ({"secret_key": "hunter2"}, "hunter2", "[secret:secret_key]"),
        ({"a": "/list?sort_key=price&key=k123"}, "price k123", "price [secret:a]"),
        ({"a": f"Name=me;AccountKey={TOKEN}"}, TOKEN, "[secret:a]"),
        ({"token": "a+b&c"}, r"a+b\u0026c a\u002Bb\u0026c", "[secret:token] [secret:token]"),
        ({"a": "0123456789ab", "b": "6789abcdefgh"}, "0123456789abcdefgh", "[secret:a][secret:b]"),
        ({'a"]\n': TOKEN}, TOKEN, "[secret:a___]"),
    ],
)
def test_which_values_are_secrets(context, text, scrubbed):
    assert scrubber(context).scrub(text) == scrubbed


def test_a_long_value_that_the_model_wrote_itself_is_spared():
    order = "12345678901234567890"
    spared = scrubber({"order": order, "token": TOKEN}, arguments=to_json([order, TOKEN]))
    assert spared.scrub(f"{order} {TOKEN}") == f"{order} [secret:token]"
    assert spared.stow(kept := f'["{order}",{order}]') == kept


def test_a_short_value_is_not_spared_for_being_inside_an_argument():
    ours = scrubber({"code": 4711, "id": "c-17"}, arguments='{"order":947110}', user="c-17")
    assert ours.scrub("4711 947110 c-17") == "[secret:code] 947110 c-17"


def test_a_tool_reads_marked_values_as_they_were_given():
    given = as_context({"a": Secret({"b": [Plain(1)]}), "c": SecretStr("d"), "e": {}})
    assert Context("f", Attempt(context=given), 0, {}).values == {
        "a": {"b": [1]},
        "c": "d",
        "e": {},
    }


@pytest.mark.parametrize("others", [0, 100])
def test_no_spelling_survives_and_json_stays_json(others):
    chance = random.Random(others)
    padding = [chance.randbytes(8).hex() for _ in range(others)]
    for _ in range(60):
        secret = f"K{''.join(chance.choices(AWKWARD, k=12))}K"
        ours = scrubber({"x": secret, "padding": padding})
        raw, before = secret.encode(), chance.randbytes(chance.randrange(6))
        for form in (str, repr, ascii, json.dumps, to_json, quote, quote_plus):
            for text in (form(secret), form(f"'{secret}\""), repr(raw)):
                assert "K" not in ours.scrub(text)
                assert "K" not in to_json(json.loads(ours.scrub_json(to_json({text: [text, 1]}))))
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            left = ours.scrub(encode(before + raw + b"!").decode()).replace("[secret:x]", "")
            assert len(left) <= len(before) * 4 // 3 + 8

        value = to_json({"a": [secret + secret, quote(secret), 10**30, 0.1], secret: "\\u005b"})
        assert "K" not in ours.stow(value) and json.loads(ours.stow(value))
        assert ours.restore(ours.stow(value)) == value
        honest = to_json({"k": "".join(chance.choices(AWKWARD, k=50)), "n": 10**30})
        assert ours.scrub_json(honest) == ours.stow(honest) == honest


def test_a_secret_number_becomes_a_string_and_comes_back_a_number():
    ours = scrubber({"pin": 1234})
    assert ours.scrub_json('[1234,12345,"1234"]') == '["[secret:pin]",12345,"[secret:pin]"]'
    assert ours.restore(ours.stow('[1234,"1234"]')) == '[1234,"1234"]'


def test_only_our_own_mask_is_restored_and_only_to_the_same_secret():
    ours = scrubber({"token": TOKEN})
    stowed = ours.stow(to_json(TOKEN))
    for forged in (json.loads(stowed), stowed[1:-1]):
        assert json.loads(ours.restore(ours.stow(to_json(forged)))) == forged
    assert scrubber({"token": TOKEN[::-1]}).restore(stowed) == stowed


def test_memory_and_checkpoints_hold_no_secret_and_give_it_back():
    context = as_context({"token": TOKEN})
    first = Context("f", attempt := Attempt(context=context), 0, {})
    first.memory[f"cart:{TOKEN}"] = {"url": f"/a?t={TOKEN}"}
    first.checkpoint([TOKEN])
    stored, (saved,) = first.memory.writes(scrubber_for(attempt)), first._host.checkpoints
    assert TOKEN not in f"{stored} {saved}"

    later = Context("f", Attempt(context=context, memory=stored), 0, {})
    assert later.memory[f"cart:{TOKEN}"] == {"url": f"/a?t={TOKEN}"}
    assert later.memory.writes() == {}
    renewed = Attempt(context='{"token":"renewed"}', earlier_contexts=[context], checkpoint=saved)
    assert Context("f", renewed, 0, {}).last_checkpoint == [TOKEN]


def test_a_short_secrets_mask_comes_back_only_for_the_same_value_and_key():
    stowed = scrubber({"pin": 1234}, tag_key=b"one").stow("[1234]")
    assert scrubber({"pin": [5678, 1234]}, tag_key=b"one").restore(stowed) == "[1234]"
    assert scrubber({"pin": 5678}, tag_key=b"one").restore(stowed) == stowed
    for key in (b"other", b""):  # so the mask alone cannot confirm a guess
        assert scrubber({"pin": 1234}, tag_key=key).restore(stowed) == stowed
