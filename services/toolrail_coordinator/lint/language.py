"""Reading descriptions: length and likeness in any language, phrases in English and Chinese."""

import re
import unicodedata
from itertools import pairwise


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HAN = "\u3400-\u9fff"
_KANA = "\u3040-\u30ff"
_UNSPACED = f"{_HAN}{_KANA}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
_SENTENCE_END = re.compile(r"(?i)(?<!e\.g\.)(?<!i\.e\.)(?<=[.!?])\s+|(?<=\u3002)|\n\n")

_FUNCTION_WORDS = vocabulary("""
    a an and are as at be by for from given if in into is it its of on one or s specific specified
    that the their this to up use used using when which will with you your
""")
_FILLER = vocabulary("""
    anything call data description detail do doe everything fixme function general generic handle
    handy helper here info information method misc operation perform placeholder process some
    something stuff task tbd thing todo tool useful utility various
""")
_VERBS = {
    "get": vocabulary("get fetch find load look lookup query read retrieve return search show"),
    "create": vocabulary("create add insert make"),
    "update": vocabulary("update change edit modify set write"),
    "delete": vocabulary("delete cancel drop remove"),
}
_PLAIN_VERB = {verb: plain for plain, verbs in _VERBS.items() for verb in verbs}
# Less those that are common in other languages too.
_ENGLISH = (_FUNCTION_WORDS | _FILLER | {*_PLAIN_VERB}) - vocabulary("a an as data do in on s to")


def words(text: str) -> list[str]:
    """In lower case. Names are split too, and text without spaces is cut into pairs of letters."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    text = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text.casefold())
    return re.findall(f"[{_UNSPACED}]{{1,2}}|[^ {_UNSPACED}]+", text)


def terms(text: str) -> set[str]:
    """The words that carry meaning, with one spelling for plurals and for verbs that are alike."""
    stems = {_stem(word) for word in words(text) if word not in _FUNCTION_WORDS} - _FILLER
    return {_PLAIN_VERB.get(stem, stem) for stem in stems}


def pairs(text: str) -> set[str]:
    """Every two neighbours in text without spaces, since its words may begin at any of them."""
    return {a + b for run in re.findall(f"[{_UNSPACED}]+", text) for a, b in pairwise(run)}


def kinds_of_action(text: str) -> set[str]:
    """Which of getting, creating, updating and deleting it speaks of."""
    return {"get" if term == "list" else term for term in terms(text)} & _VERBS.keys()


def sentences(text: str) -> list[str]:
    return [" ".join(each.split()) for each in _SENTENCE_END.split(text.strip())]


def is_known_language(text: str) -> bool:
    """Whether it seems to be English or Chinese, in which a phrase's absence means something."""
    if re.search(f"[{_HAN}]", text):
        return not re.search(f"[{_KANA}]", text)
    found = words(text)
    english = sum(word in _ENGLISH or _stem(word) in _PLAIN_VERB for word in found)
    foreign = sum(not word.isascii() for word in found)
    return english > foreign and english >= len(found) / 8


def _stem(word: str) -> str:
    if len(word) < 4 or word.endswith(("ss", "us")):
        return word
    return re.sub(r"(?<=ch|sh|ss)es$|s$", "", re.sub(r"ies$", "y", word))
