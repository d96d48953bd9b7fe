"""Taking secrets out of text and JSON. Not a public interface.

What a tool saves for itself, in memory or a checkpoint, is *stowed*: its masks can be turned back
by an attempt that has the same secret. Such a mask begins with the JSON escape for its bracket,
which `to_json` never writes, so no text of the model's can pass for one and be given the secret.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from toolrail.needles import Needles, places_of
from toolrail.payloads import storable
from toolrail.secrecy import DISTINCT, LONG, Hidden, secrets_in, spellings
from toolrail.v1.transport_pb2 import Attempt

_JSON_ATOM = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+')
_WHOLE_STRINGS = re.compile(r'(?:[^"]++|"(?:[^"\\]++|\\.)*+")*+')
_STOWED = re.compile(r'\\\\|"\\u005bsecret:([\w.:-]+)#\]"|\\u005bsecret:([\w.:-]+)\]', re.ASCII)
_AFTER_ESCAPE = re.compile(r"(?:\\[a-z]|%[0-9A-Fa-f]{2})\Z")
_FRACTION, _AFTER_POINT = re.compile(r"\.0*[1-9]"), re.compile(r"[0-9]\.\Z")
_OWN_KEY = os.urandom(16)
"""For an attempt that comes with no key, as in a test. Its tags hold within this process."""


class _Spelling(NamedTuple):
    secret: Hidden
    label: str
    place: int
    """Among the spellings under the same label in its context."""


class Index:
    """Every spelling of some secrets."""

    def __init__(self, contexts: Iterable[str] = ()) -> None:
        self.spellings: dict[str, _Spelling] = {}
        self.longest = 0
        self._needles = Needles()
        for context in contexts:
            self.add(secrets_in(context))

    def add(self, secrets: Iterable[Hidden]) -> None:
        places: dict[str, int] = {}
        for secret in secrets:
            label = _label(secret.name)
            for text in spellings(secret.text):
                places[label] = place = places.get(label, -1) + 1
                known = self.spellings.get(text)
                if not known or (known.secret.is_guess and not secret.is_guess):
                    self.spellings[text] = _Spelling(secret, label, place)
                if not known:
                    self._needles.add(text)
                    self.longest = max(self.longest, len(text))

    def find(self, text: str) -> list[tuple[int, str]]:
        """Where each spelling is, in order, with the longest first of those at one place."""
        return sorted(self._needles.find(text), key=lambda each: (each[0], -len(each[1])))

    def tag(self, text: str, key: bytes) -> str:
        """What tells a secret from a new one of the same name.

        A short one could be found by trying every value, so its hash has a key that is never
        stored. A long one's has none, and so outlasts a change of the coordinators' secret.
        """
        secret, label, place = self.spellings[text]
        raw = text.encode(errors="surrogatepass")
        if len(secret.text) < LONG:
            return f"{label}:{hashlib.blake2b(raw, key=key, digest_size=8).hexdigest()}"
        return f"{label}:{place}.{hashlib.sha256(raw).hexdigest()[:4]}"


class Scrubber:
    def __init__(self, index: Index, public: str = "", tag_key: bytes = b"") -> None:
        """A value that is only guessed to be a secret is spared if `public` holds it."""
        self._index, self._public, self._tag_key = index, public, tag_key or _OWN_KEY
        self._spared: dict[Hidden, bool] = {}

    def __bool__(self) -> bool:
        return bool(self._index.spellings)

    def finds(self, text: str) -> bool:
        return any(self._matches(text, self._public))

    def finds_in_binary(self, text: str) -> bool:
        """Among bytes that are not text, a short guess is bound to turn up."""
        found = (
            self._index.spellings[each].secret for _, each in self._matches(text, self._public)
        )
        return any(not each.is_guess or len(each.text) >= DISTINCT for each in found)

    def scrub(self, text: str) -> str:
        return self._replace(text, self._mask, public=self._public) if self else text

    def scrub_json(self, text: str) -> str:
        """It stays valid JSON. A number that is a secret becomes a string."""
        return self._in_atoms(text, self._scrub_atom)

    def stow(self, text: str) -> str:
        """`scrub_json`, for `restore` to undo."""
        return self._in_atoms(text, self._stow_atom)

    def stow_key(self, key: str) -> str:
        """The same for the same key, and another for another."""
        return self._replace(key, lambda each: f"[secret:{self._tag(each)}]") if self else key

    def restore(self, text: str) -> str:
        """A mask whose secret is not among ours stays."""
        if not (self and "\\u005bsecret:" in text):
            return text
        by_tag = {self._tag(each): each for each in reversed(self._index.spellings)}

        def original(found: re.Match[str]) -> str:
            secret = by_tag.get(found[1] or found[2])
            if secret is None or (found[1] and not _is_number(secret)):
                return found[0]
            return _escaped(secret)

        return _STOWED.sub(original, text)

    def _tag(self, spelling: str) -> str:
        return self._index.tag(spelling, self._tag_key)

    def _mask(self, spelling: str) -> str:
        return f"[secret:{self._index.spellings[spelling].label}]"

    def _matches(self, text: str, public: str) -> Iterator[tuple[int, str]]:
        for at, each in self._index.find(text):
            secret = self._index.spellings[each].secret
            if _is_meant(secret, each, text, at) and not (public and self._is_public(secret)):
                yield at, each

    def _is_public(self, secret: Hidden) -> bool:
        if secret not in self._spared:
            text, public = secret.text, self._public
            places = places_of(text, public) if secret.is_guess else ()
            self._spared[secret] = any(_is_meant(secret, text, public, at) for at in places)
        return self._spared[secret]

    def _replace(
        self,
        text: str,
        mask: Callable[[str], str],
        keep: Callable[[str], str] = str,
        public: str = "",
    ) -> str:
        pieces, done = [], 0
        for at, each in self._matches(text, public):
            if at + len(each) > done:
                pieces += [keep(text[done:at]), mask(each) if at >= done else self._mask(each)]
                done = at + len(each)
        return "".join([*pieces, keep(text[done:])])

    def _in_atoms(self, text: str, change: Callable[[str], str]) -> str:
        """Change only the strings and numbers in which a spelling begins."""
        pieces, done = [], 0
        for at, _ in self._index.find(text) if self else ():
            if at >= done:
                if not (atom := _atom_at(text, done, at)):
                    break
                pieces += [text[done : atom.start()], change(atom[0])]
                done = atom.end()
        return "".join([*pieces, text[done:]]) if pieces else text

    def _scrub_atom(self, atom: str) -> str:
        text = json.loads(atom) if atom.startswith('"') else atom
        scrubbed = self._replace(text, self._mask, public=self._public)
        return atom if scrubbed == text else f'"{_escaped(scrubbed)}"'

    def _stow_atom(self, atom: str) -> str:
        def mask(spelling: str) -> str:
            return f"\\u005bsecret:{self._tag(spelling)}]"

        if atom.startswith('"'):
            return f'"{self._replace(json.loads(atom), mask, _escaped, self._public)}"'
        if atom in self._index.spellings and self.finds(atom):
            return f'"{mask(atom)[:-1]}#]"'
        return self._scrub_atom(atom)


NO_SECRETS = Scrubber(Index())


def scrubber_for(attempt: Attempt, withheld: Iterable[Hidden] = ()) -> Scrubber:
    """Of its context, the earlier ones that came with it, and what its result has withheld."""
    contexts = filter(None, (attempt.context, *attempt.earlier_contexts))
    if withheld:
        (index := Index(contexts)).add(withheld)
    elif attempt.context or attempt.earlier_contexts:
        index = _index_of(*contexts)
    else:
        return NO_SECRETS
    return Scrubber(index, f"{attempt.user}\0{attempt.arguments}", attempt.tag_key)


def memory_scrubber(attempt: Attempt) -> Scrubber:
    """Of its own context alone, so that memory gives back no secret that it was not given."""
    if not attempt.context:
        return NO_SECRETS
    return Scrubber(_index_of(attempt.context), tag_key=attempt.tag_key)


@functools.lru_cache(maxsize=32)
def _index_of(*contexts: str) -> Index:
    return Index(contexts)


@functools.lru_cache(maxsize=256)
def _label(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name[:40], flags=re.ASCII) or "_"


def _atom_at(text: str, start: int, at: int) -> re.Match[str] | None:
    """The string or number that holds this place, or else the next one. `start` is in none."""
    before = _WHOLE_STRINGS.match(text, start, at)
    assert before
    if (begins := before.end()) == at:
        while begins > start and text[begins - 1] in "0123456789.eE+-":
            begins -= 1
    return _JSON_ATOM.search(text, begins)


def _is_meant(secret: Hidden, spelling: str, text: str, at: int) -> bool:
    """A short secret inside a word is chance, and so is a number inside a longer one."""
    end = at + len(spelling)
    before, after = text[max(at - 3, 0) : at], text[end : end + 1]
    is_short_guess = secret.is_guess and len(spelling) < LONG and spelling == secret.text
    if is_short_guess and spelling.isalpha() and "_" in (before[-1:], after):
        return False  # one word of a name, such as an error's code
    is_whole_number = is_short_guess and spelling.isdigit()
    if is_whole_number and (_FRACTION.match(text, end) or _AFTER_POINT.search(before)):
        return False
    if is_short_guess or len(spelling) < DISTINCT:
        joins = str.isalnum
    elif spelling.isdigit():
        joins = str.isdigit
    else:
        return True
    return not (joins(after) or (joins(before[-1:]) and not _AFTER_ESCAPE.search(before)))


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-][0-9]+)?", text))


def _escaped(text: str) -> str:
    return storable(json.dumps(text, ensure_ascii=False)[1:-1])
