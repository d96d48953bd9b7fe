"""Toolrail's exceptions, split by who has to act. Each message says what to do next."""

import re
from urllib.parse import unquote

_PASSWORDS = (
    r"(?s)(?:://|^(?!.*://))[^:/]*:(.+)@",
    r"(?i)\b(?:https?|rediss?)://([^:/]+)@",  # a token in the place of a user
    # In a query it runs to the next parameter, whatever it holds.
    r"(?i)(?:pass|passwd|password|pwd|secret|key|token|sig|signature|auth)=((?:(?!&\w+=).)+)",
)


class ToolrailError(Exception):
    """The root of every exception that Toolrail raises."""


class DefinitionError(ToolrailError):
    """A tool, an agent or an app is defined wrongly."""


class SetupError(ToolrailError):
    """A setting is wrong, or something that Toolrail needs cannot be started or reached."""


class RequestError(ToolrailError):
    """The coordinator refused a request or could not be reached.

    `status` is the name of the gRPC status, such as `NOT_FOUND`.
    """

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return self.message


class ToolError(ToolrailError):
    """Raised by a tool to tell the model why the call failed.

    Args:
        code: A short, stable name for the cause, such as `order_not_found`.
        message: What the model should do next. The model reads it, so keep secrets out.
        retryable: Whether the same call could succeed later.
        retry_after: Seconds before which it would not. A retry waits that long, or is not made if
            that is longer than the tool's timeout.
    """

    def __init__(
        self, code: str, message: str, *, retryable: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(code, message)
        self.code = checked_code(code)
        self.message = message
        self.retryable = retryable
        self.retry_after = max(0.0, float(retry_after))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def checked_code(code: str) -> str:
    if not isinstance(code, str) or not re.fullmatch(r"[\w.:-]{1,64}", code):
        raise DefinitionError(
            f"{code!r} cannot be a ToolError's code. Use a short name without spaces, "
            "such as 'order_not_found', and put the explanation in the message."
        )
    return code


def without_password(url: str) -> str:
    """A connection URL that is fit for a message. If it has two readings, both are masked."""
    shown, done = "", 0
    for start, end in sorted(_password_spans(url)):
        shown += f"{url[done:start]}***" if start > done else ""
        done = max(done, end)
    return shown + url[done:]


def without_password_of(url: str, error: object) -> str:
    """A library's words on a URL. It may quote a piece of the password as the host or the port."""
    passwords = [
        form(url[slice(*span)]) for span in _password_spans(url) for form in (str, unquote)
    ]
    pieces = {piece for each in passwords for piece in [each, *re.split(r"[\W_]+", each)] if piece}
    text = str(error)
    for piece in sorted(pieces, key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![^\W_]){re.escape(piece)}(?![^\W_])", "***", text)
    return without_password(text)


def _password_spans(url: str) -> list[tuple[int, int]]:
    return [found.span(1) for pattern in _PASSWORDS for found in re.finditer(pattern, url)]
