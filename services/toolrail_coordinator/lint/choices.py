"""The rule on allowed values that a description lists and the schema does not."""

import re
from collections.abc import Iterator

from toolrail.v1.catalog_pb2 import Tool
from toolrail_coordinator.lint.findings import Finding
from toolrail_coordinator.lint.language import is_known_language, sentences, vocabulary, words
from toolrail_coordinator.lint.parameters import Parameter

# Escapes stand for curly quotes, corner brackets and full-width punctuation.
_QUOTED = r"""(?<![A-Za-z])['"`\u2018\u201c\u300c][\w ./+-]{1,30}['"`\u2019\u201d\u300d]"""
_BARE = r"(?!or\b|and\b)(?:[^\W或者]|[-+]){1,30}"
_BETWEEN = r"(?:,? (?:or|and) | ?(?:或者?|[,|/\u3001\uff0c]) ?)"
_GLOSS = r"(?:\s*\([^()]{1,60}\)|\s+for [\w -]{1,30}?)?"
_QUOTED_LIST = re.compile(f"{_QUOTED}(?:{_GLOSS}{_BETWEEN}{_QUOTED})+")
_BARE_LIST = rf"[\s:\uff1a\[(]*({_BARE}(?:{_BETWEEN}{_BARE})+)\s*(?:[.;)\]\u3002\uff09]|$)"

# Words that announce a whole list, and words that announce only samples or a form.
_CLOSED = (
    r"\b(?:one of|either|must be|can be|(?:values|options|choices)(?: are|(?=:)))"
    r"|(?:可[选選]值?|取值|必[须須]是|只能是)[为為是有]?"
)
_ANNOUNCED_LIST = re.compile(f"(?:{_CLOSED}){_BARE_LIST}", re.IGNORECASE)
_SET_OFF_LIST = re.compile(rf"(?:^|[:(\uff1a\uff08]){_BARE_LIST}")
_ONLY_A_LIST = re.compile(rf"(?=.*(?: or |[|/])){_BARE_LIST}")
_OPEN = re.compile(
    r"\b(?:such as|e\.?\s?g|examples?|for instance|like|etc|and so on|includ\w+|any other|others"
    r"|in the form(?:at)?|formatted|format of|(?:the|in) range|tuple)\b"
    r"|\.\.\.|\u2026|如(?!果)|[示举舉]例|等(?![级級待])",
    re.IGNORECASE,
)
_CONDITION = re.compile(
    r"^For ['\"`].*|\b(?:if|when|unless)\b(?:[^,;:(]|, ?['\"`])*", re.IGNORECASE
)
_NAMES_OF_CHOICES = vocabulary("""
    action category direction format kind level method mode operation order priority role size
    sort state status type unit units
""")
_KINDS_OF_VALUE = vocabulary("""
    address city code date directory email file folder id ip key list name null number path phone
    slug string text time title url username uuid
""")


def values_in_prose(tool: Tool) -> Iterator[Finding]:
    for parameter in Parameter.whole(tool.parameters).descendants():
        if parameter.choices or parameter.types.isdisjoint({"string", "integer"}):
            continue
        said = [*sentences(parameter.description), *_said_of(parameter, tool.description)]
        if listed := next(filter(None, (_listed(each, parameter) for each in said)), None):
            yield Finding(
                parameter=parameter.name,
                problem=f"Its allowed values are listed only in prose: {listed[:100]}.",
                fix="Hint it with `Literal[...]` or an Enum, or put `enum` in its schema. If "
                'these are only samples, say "such as".',
            )


def _said_of(parameter: Parameter, description: str) -> list[str]:
    """What follows the parameter's name, where the tool's description says what it must be."""
    pattern = rf"\b{re.escape(parameter.path[-1])}[`'\"]?\s*((?::|is|must|can|should)\W.*)"
    found = (re.search(pattern, each) for each in sentences(description))
    return [each[1] for each in found if each]


def _listed(sentence: str, parameter: Parameter) -> str | None:
    if _OPEN.search(re.sub(_QUOTED, "", sentence)):
        return None
    sentence = _CONDITION.sub("", sentence)  # the values there are another parameter's
    if announced := _ANNOUNCED_LIST.search(sentence):
        return announced[1]
    is_a_choice = not _NAMES_OF_CHOICES.isdisjoint(words(parameter.path[-1])[-1:])
    # In another language, "such as" would go unnoticed.
    if (quoted := _QUOTED_LIST.search(sentence)) and (is_a_choice or is_known_language(sentence)):
        return quoted[0]
    whole = _ONLY_A_LIST.fullmatch(parameter.description)
    if whole and whole[1].islower() and _KINDS_OF_VALUE.isdisjoint(words(whole[1])):
        return whole[1]
    set_off = _SET_OFF_LIST.search(sentence)
    return set_off[1] if set_off and is_a_choice else None
