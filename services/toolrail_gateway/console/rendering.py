"""The templates. Whatever they print is escaped, with its control characters spelled out."""

import hashlib
import secrets
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from toolrail.telling import exact, inert
from toolrail.views import duration, label
from toolrail_gateway.console import formats

STATIC = Path(__file__).with_name("static")


def _spelled_out(value: object) -> object:
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    finalize=_spelled_out,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "ago": formats.ago,
    "counted": formats.counted,
    "cut": formats.cut,
    "duration": duration,
    "exact": exact,
    "label": label,
    "moment": formats.moment,
    "percent": formats.percent,
    "seconds": formats.seconds,
    "tokens": formats.tokens,
    "unescaped": formats.unescaped,
}
_environment.globals |= {
    "nonce": secrets.token_urlsafe,
    "static_version": hashlib.sha256(
        b"".join(each.read_bytes() for each in sorted(STATIC.iterdir()))
    ).hexdigest()[:8],
}


def render(template: str, /, **values: Any) -> str:
    return _environment.get_template(f"{template}.html").render(values)
