"""A connector in one process: which of its offers become tools, and under what names."""

import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from toolrail.connectors import Connector
from toolrail.errors import DefinitionError
from toolrail.naming import fit_names
from toolrail.resources import Resource
from toolrail.tools import Options, Tool
from toolrail_worker.connectors.credentials import Secrets
from toolrail_worker.connectors.tools import ConnectedTool, Definition
from toolrail_worker.connectors.vetting import UnsupportedError, one_line

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    key: str
    """Unique, and the same whenever it is offered."""
    name: str
    define: Callable[[], Definition]
    """It may raise UnsupportedError."""
    is_chosen: bool | None = None
    """Whether a filter other than `include` picks it, if there is one."""


class Mount(ABC):
    can_change = False
    """Whether the offers can change under an app, which must then not fail for them."""
    most_bytes = 8 * 2**20
    """Of its tools' descriptions and schemas. An app is published in one request."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self.secrets = Secrets()
        self.resource: Resource[None] = Resource(self.open)
        self.resource.name = connector.label
        self.agents: list[str] = []
        """Those that have it among their tools."""
        self.tools: list[Tool[..., Any]] = []
        self.notes: dict[str, None] = {}
        """All that it has warned of, such as what it left out."""

    @abstractmethod
    def open(self) -> AsyncIterator[None]:
        """Its tools work in this process while this is open. Opening never fails."""

    def follow(self, on_change: Callable[[], None]) -> None:  # noqa: B027
        """Call back whenever `tools` is what the open connector has just been offered."""

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes[text] = None
            self.warn(text)

    def warn(self, text: str) -> None:
        logger.warning("The %s %s.", self.connector.label, one_line(self.secrets.scrub(text), 1000))

    def take(self, offers: Sequence[Offer]) -> None:
        """Names are given before filters apply, so that no filter changes one."""
        connector = self.connector
        prefix = f"{connector.prefix}." if connector.prefix else ""
        names = fit_names({each.key: each.name for each in offers}, 64 - len(prefix))
        aliases = {each.key: {each.key, each.name, names[each.key]} for each in offers}
        self._check_patterns(set[str]().union(*aliases.values()))
        self.tools, size = [], 0
        for offer in offers:
            if self._wants(offer, known_as := aliases[offer.key]):
                try:
                    tool = self._tool(prefix + names[offer.key], offer, known_as)
                except UnsupportedError as error:
                    self.note(f"has {offer.key:.200} left out: {error}")
                except DefinitionError as error:
                    self.refuse(f"cannot have {offer.key:.200}. {str(error).rstrip('.')}")
                else:
                    if (size := size + tool.spec.ByteSize()) > self.most_bytes:
                        limit = f"{self.most_bytes // 2**20} MiB of schemas and descriptions"
                        self.refuse(f"passes {limit} at {offer.key:.200}. Choose with `include`")
                        return
                    self.tools.append(tool)

    def _wants(self, offer: Offer, names: set[str]) -> bool:
        include = self.connector.include
        is_unfiltered = include is None and offer.is_chosen is None
        is_picked = is_unfiltered or offer.is_chosen or _match(names, include or ())
        return is_picked and not _match(names, self.connector.exclude)

    def _tool(self, name: str, offer: Offer, names: set[str]) -> Tool[..., Any]:
        connector, definition = self.connector, offer.define()
        options = Options(
            effect="read" if definition.is_read or _match(names, connector.reads) else "write",
            idempotent=definition.is_idempotent,
            timeout=connector.timeout,
            queue=connector.queue,
        )
        for pattern, given in connector.options.items():
            if _match(names, [pattern]):
                options |= given
        return ConnectedTool(name, definition, self.resource, self.secrets, **options)

    def _check_patterns(self, names: set[str]) -> None:
        """A misspelt one would leave a tool exposed, or without its approval."""
        for option in ("include", "exclude", "reads", "options"):
            for pattern in getattr(self.connector, option) or ():
                if not _match(names, [pattern]):
                    self.refuse(f"offers nothing that matches {pattern!r} in `{option}`")

    def refuse(self, text: str) -> None:
        if not self.can_change:
            raise DefinitionError(f"The {self.connector.label} {text}.")
        self.note(text)


def _match(names: set[str], patterns: Iterable[str]) -> bool:
    """Only a pattern with a space is about routes: "*get*" must not match "POST /widgets"."""
    return any(
        pattern == name or (fnmatchcase(name, pattern) and (" " in pattern or " /" not in name))
        for pattern in patterns
        for name in names
    )
