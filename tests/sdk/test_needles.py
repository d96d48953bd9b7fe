import random

import pytest

from toolrail.needles import Needles


@pytest.mark.parametrize(
    ("count", "length"), [(20, 500), (400, 0), (400, 9), (400, 60), (900, 3000)]
)
def test_it_finds_what_a_search_for_each_would(count, length):
    chance, needles = random.Random(count + length), Needles()

    def some(size):
        return "".join(chance.choices("abcdé\udc80", k=size))

    words = {some(chance.choice([1, 3, 4, 5, 7, 8, 9, 12])) for _ in range(count)}
    for word in words:
        needles.add(word)
    for _ in range(10):
        text = some(length) + chance.choice([*sorted(words), ""])
        found = list(needles.find(text))
        assert all(text.startswith(word, at) for at, word in found)
        assert {word for _, word in found} == {word for word in words if word in text}
