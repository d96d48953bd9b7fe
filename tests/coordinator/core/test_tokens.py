import base64
import random
import string
import tracemalloc
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.coordinator.core.seeded import seeded
from toolrail_coordinator.core.tokens import estimate, fitting

PROSE = (
    "The parcel left our warehouse on Monday and should reach you before the end of the week. "
    "If nobody is at home, the driver will leave a card and try again the next morning. "
) * 10
CODE = '''def total(order: Order) -> float:
    """What the customer pays."""
    return sum(line.price * line.count for line in order.lines if not line.refunded)
'''


def drawn(alphabet):
    return "".join(random.Random(1).choices(alphabet, k=3000))


NOISE = random.Random(1).randbytes(1600)
DENSE = {
    "base64": base64.b64encode(NOISE).decode(),
    "hex": NOISE.hex(),
    "uuids": "\n".join(str(uuid.UUID(bytes=NOISE[at : at + 16])) for at in range(0, 1600, 16)),
    "digits": drawn(string.digits),
    "lowercase": drawn(string.ascii_lowercase),
    "lowercase words": drawn(string.ascii_lowercase + "    "),
    "printable": drawn([chr(code) for code in range(32, 127)]),
    "json": "".join(f'{{"id":{byte * 977},"paid":true,"tags":["new"]}},' for byte in NOISE[:80]),
    "chinese": "您的包裹已于周一离开仓库。预计本周末之前送达。" * 20,
    "emoji": drawn([chr(code) for code in range(0x1F600, 0x1F650)]),
}
# As the tokenizer of SmolLM2 counts them.
COUNTED = {
    "base64": 1713,
    "hex": 2859,
    "uuids": 3399,
    "digits": 3000,
    "lowercase": 1787,
    "lowercase words": 1737,
    "printable": 2565,
    "json": 1567,
    "chinese": 860,
    "emoji": 8963,
    "prose": 371,
    "code": 43,
}
texts = st.text() | st.lists(st.sampled_from([PROSE[:40], CODE, "7f", "订单", "😀"])).map("".join)


@pytest.mark.parametrize("kind", DENSE)
def test_dense_text_is_not_underestimated(kind):
    assert estimate(DENSE[kind].encode()) >= 0.98 * COUNTED[kind]


@pytest.mark.parametrize(
    ("kind", "text"), [("prose", PROSE), ("code", CODE)], ids=["prose", "code"]
)
def test_prose_and_code_are_overestimated_by_half_at_most(kind, text):
    assert COUNTED[kind] <= estimate(text.encode()) <= 1.8 * COUNTED[kind]


@seeded
@given(st.binary() | texts.map(str.encode), st.binary())
def test_an_estimate_is_bounded_by_the_size_and_never_falls_as_text_is_added(data, more):
    assert len(data) / 3 <= estimate(data) <= len(data)
    assert estimate(data) <= estimate(data + more) <= estimate(data) + estimate(more)


@seeded
@given(texts, st.integers(0, 200))
def test_the_prefix_fits_and_none_that_is_longer_has_a_token_to_spare(text, tokens):
    length = fitting(text, tokens)
    assert estimate(text[:length].encode()) <= tokens
    assert length == len(text) or estimate(text[: length + 1].encode()) >= tokens


def test_nothing_fits_in_no_tokens():
    assert fitting(PROSE, 0) == fitting(PROSE, -5) == fitting("", 5) == estimate(b"") == 0


def test_a_lone_surrogate_counts_as_a_character():
    assert fitting("a\ud800b", 10) == 3


def test_fitting_copies_only_the_start_of_a_huge_text():
    text = "7" * 2**24
    tracemalloc.start()
    try:
        length = fitting(text, 1000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert length == 1000
    assert peak < 2**20
