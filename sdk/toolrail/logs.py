"""The services' own logs, as lines of JSON. Not a public interface."""

import json
import logging
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from toolrail.telemetry import Place

_about: ContextVar[Mapping[str, str] | None] = ContextVar("about", default=None)


def log_about(session_id: str, traceparent: str) -> None:
    """Whatever this task and those that it starts log from now on is about this session."""
    place = Place.parse(traceparent)
    _about.set({"session_id": session_id} | ({"trace_id": place.trace_id} if place else {}))


def log_settings() -> list[str]:
    """How this process logs, as arguments for `log_like`."""
    is_json = any(isinstance(each.formatter, JsonFormatter) for each in logging.root.handlers)
    level = logging.getLogger("toolrail").getEffectiveLevel()
    return ["json" if is_json else "text", str(level)]


def log_like(name: str, form: str, level: str) -> None:
    """Set up one logger in a child, whose root logger is the app's to set up."""
    logger, handler = logging.getLogger(name), logging.StreamHandler()
    if form == "json":
        handler.setFormatter(JsonFormatter())
    logger.addHandler(handler)
    logger.setLevel(int(level))
    logger.propagate = False


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **(_about.get() or {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
