import json
from collections import Counter

import pytest

from benchmarks import journal, tools
from benchmarks.answers import verify
from benchmarks.model import final_answer
from benchmarks.spec import Spec, payload

SPEC = Spec(session="s", rounds=2)
RIGHT = [payload(key, SPEC.result_bytes) for key in SPEC.call_keys()]
ONCE = Counter(SPEC.call_keys())


def answer(results):
    """The scripted model's last reply, after requests at 0, 2 and 5 ms."""
    messages = [
        {"role": "tool", "tool_call_id": f"call_{turn}_0_{turn * 2000}", "content": result}
        for turn, result in enumerate(results)
    ]
    return final_answer(SPEC, messages, now_us=5000)


def test_a_right_answer_gives_the_time_of_each_round():
    assert verify(SPEC, answer(RIGHT), ONCE) == [2.0, 3.0]


@pytest.mark.parametrize(
    "wrong",
    [
        answer([RIGHT[0], "other"]),
        answer(RIGHT[::-1]),
        answer(RIGHT[:1]),
        json.dumps(json.loads(answer(RIGHT)) | {"session": "other"}),
        "Stopped early.",
    ],
    ids=["changed", "swapped", "missing", "another session's", "not the model's"],
)
def test_a_wrong_answer_is_rejected(wrong):
    with pytest.raises(ValueError, match="wrong answer"):
        verify(SPEC, wrong, ONCE)


@pytest.mark.parametrize("ran", [["s:0:0"], ["s:0:0", "s:1:0", "s:1:0"]])
def test_a_skipped_or_repeated_call_is_rejected(ran):
    with journal.opened():
        for key in ran:
            tools.write(key, sleep_ms=0, size=16)
        counts = journal.counts()
    assert counts == Counter(ran)
    with pytest.raises(ValueError, match="exactly once"):
        verify(SPEC, answer(RIGHT), counts)
