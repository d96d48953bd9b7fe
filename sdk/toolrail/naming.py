"""Turning other people's names into ones that the catalog and model servers take."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping

_UNFIT = re.compile(r"[^A-Za-z0-9_.-]+")
_HASH_DIGITS = 8


def fit_names(wanted: Mapping[str, str], longest: int = 64) -> dict[str, str]:
    """A different name for each key, whatever their order.

    A name that fits is kept, and otherwise "_" stands for what does not. One that would then be
    empty, too long or another's ends in a hash of its key.
    """
    plain = {key: _plain(name) for key, name in wanted.items()}
    claims, rights = Counter(plain.values()), Counter(wanted.values())
    names = {
        key: name
        for key, name in plain.items()
        if is_fit(name, longest)
        and (claims[name] == 1 or (name == wanted[key] and rights[name] == 1))
    }
    taken = set(names.values())
    for key in sorted(wanted.keys() - names.keys()):
        name = hashed(key, plain[key], longest)
        while name in taken:
            name = hashed(name, plain[key], longest)
        names[key] = name
        taken.add(name)
    return names


def is_fit(name: str, longest: int = 64) -> bool:
    return 0 < len(name) <= longest and not _UNFIT.search(name)


def hashed(key: str, name: str, longest: int = 64) -> str:
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:_HASH_DIGITS]
    return f"{_plain(name)[: longest - _HASH_DIGITS - 1]}_{digest}"


def _plain(name: str) -> str:
    if not _UNFIT.search(name):
        return name
    unaccented = (e for e in unicodedata.normalize("NFKD", name) if not unicodedata.combining(e))
    return _UNFIT.sub("_", "".join(unaccented)).strip("_")
