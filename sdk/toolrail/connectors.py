"""Connectors: MCP servers and OpenAPI files, which a worker turns into tools."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from toolrail.errors import DefinitionError
from toolrail.options import check_flags, check_name, check_positive
from toolrail.tools import Options

_LONGEST_PREFIX = 32
_LAUNCHER = re.compile(r"npx|bunx|uvx|node|python[\d.]*")
# The others would run the app's own code in the connector's process, or choose another process.
_OPTIONS = (
    *("effect", "idempotent", "key", "approval", "approval_expires", "timeout", "retries"),
    *("concurrency", "rate", "breaker", "by_reference", "polled", "ends_run"),
    *("examples", "errors"),
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Connector:
    """What `MCP` and `OpenAPI` share. A pattern is a tool's name, less the prefix, with any `*`.

    Args:
        prefix: Names each tool `prefix.name`.
        include: Patterns of the only tools to use.
        exclude: Patterns of tools to leave out.
        reads: Patterns of tools that change nothing.
        options: Options of `Tool` by pattern, as in `{"delete_*": {"approval": True}}`.
        headers: Sent with every HTTP request. `${NAME}` is a variable of the worker's environment.
        timeout: Seconds from an attempt's start until it is given up.
        queue: Only workers that serve this queue run its tools.
    """

    prefix: str | None = None
    include: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    reads: Sequence[str] = ()
    options: Mapping[str, Options] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 30
    queue: str = "default"

    @property
    def label(self) -> str:
        """What messages call it. It holds no credential."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.label}>"

    def __post_init__(self) -> None:
        owner = f"the {self.label}"
        if self.prefix is not None:
            check_name("prefix", self.prefix)
            if len(self.prefix) > _LONGEST_PREFIX:
                raise DefinitionError(
                    f"`prefix` of {owner} is too long. Use up to {_LONGEST_PREFIX} characters."
                )
        check_name("queue", self.queue)
        check_positive(owner, timeout=self.timeout or 0)
        _check_lists(owner, include=self.include or (), exclude=self.exclude, reads=self.reads)
        _check_tables(owner, str, headers=self.headers)
        _check_tables(owner, Mapping, options=self.options)
        for name in {name for each in self.options.values() for name in each} - {*_OPTIONS}:
            raise DefinitionError(
                f"`options` of {owner} has {name!r}. Use any of: {', '.join(_OPTIONS)}."
            )


@dataclass(frozen=True, repr=False)
class OpenAPI(Connector):
    """The operations of an OpenAPI 3.0 or 3.1 file, as tools. It takes `Connector`'s options too.

    Args:
        path: The file, in JSON or YAML.
        base_url: Where every request goes, in place of the file's `servers`.
        tags: Use only the operations with one of these tags, and those in `include`.
        credentials: By the name of a security scheme, as in `{"api_key": "${PETSTORE_KEY}"}`.
        allow_slashes: Let a path argument hold slashes, which are sent percent-encoded. Many
            servers decode them before they choose a route.
    """

    path: str | os.PathLike[str]
    base_url: str | None = None
    tags: Sequence[str] | None = field(default=None, kw_only=True)
    credentials: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    allow_slashes: bool = field(default=False, kw_only=True)

    @property
    def label(self) -> str:
        return f"API {self.prefix or Path(self.path).name!r}"

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike) or "://" in str(self.path):
            raise DefinitionError("OpenAPI() takes a file's path. Save the document, and name it.")
        object.__setattr__(self, "path", Path(self.path).absolute())
        super().__post_init__()
        owner = f"the {self.label}"
        if not isinstance(self.base_url, str | None):
            raise DefinitionError(f"`base_url` of {owner} is not text. Use a str.")
        _check_lists(owner, tags=self.tags or ())
        _check_tables(owner, str, credentials=self.credentials)
        check_flags(owner, allow_slashes=self.allow_slashes)


@dataclass(frozen=True, kw_only=True, repr=False)
class MCP(Connector):
    """An MCP server's tools. Give `command` or `url`. It takes `Connector`'s options too.

    Args:
        command: The program and its arguments, for a server that speaks over stdio.
        env: The program's environment, beside HOME, LOGNAME, PATH, SHELL, TERM and USER.
        cwd: The program's working directory.
        url: The endpoint of a server that speaks over HTTP.
        transport: With `url`: "http" for streamable HTTP, or "sse" for the older transport.
        trust_annotations: Believe the server on which tools are reads or idempotent.
        start_timeout: Seconds to wait for the server's tools, before going on without them.
    """

    command: Sequence[str | os.PathLike[str]] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = None
    transport: Literal["http", "sse"] = "http"
    trust_annotations: bool = False
    start_timeout: float = 15

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **options: Any) -> "Servers":
        """The servers of an `mcpServers` JSON file, each prefixed by its name, with `options`."""
        from toolrail.mcp_files import read_servers

        _check_lists(f"the servers of {path}", exclude=(excluded := options.pop("exclude", ())))
        return Servers(
            replace(each, **options, exclude=[*each.exclude, *excluded])
            for each in (cls(**keywords) for keywords in read_servers(Path(path)))
        )

    @property
    def label(self) -> str:
        if self.command:  # only a launcher's first argument is sure to be no credential
            name, *rest = (Path(each).name for each in self.command if str(each)[:1] != "-")
            name = rest[0] if rest and _LAUNCHER.fullmatch(name) else name
        else:
            name = urlsplit(self.url or "").netloc.rpartition("@")[2]
        return f"MCP server {self.prefix or name!r}"

    def __post_init__(self) -> None:
        if (self.command is None) == (self.url is None):
            raise DefinitionError("MCP() takes either `command` or `url`. Give one of them.")
        if self.url is None and not (
            isinstance(self.command, list | tuple)
            and all(isinstance(each, str | os.PathLike) for each in self.command)
            and self.command
            and not str(self.command[0]).startswith("-")
        ):
            raise DefinitionError(
                "`command` of an MCP server is not a program and its arguments. Use a list like "
                '["uvx", "mcp-server-time"].'
            )
        if self.command is None and not str(self.url).startswith(("http://", "https://", "${")):
            raise DefinitionError("`url` of an MCP server must start with http:// or https://.")
        super().__post_init__()
        owner = f"the {self.label}"
        if self.headers if self.command else self.env or self.cwd:
            raise DefinitionError(
                f"The {self.label} has options of both kinds. `env` and `cwd` go with `command`, "
                "and `headers` with `url`."
            )
        if self.transport not in ("http", "sse"):
            raise DefinitionError(f'`transport` of {owner} is unknown. Use "http" or "sse".')
        _check_tables(owner, str, env=self.env)
        check_flags(owner, trust_annotations=self.trust_annotations)
        check_positive(owner, start_timeout=self.start_timeout or 0)


class Servers(list[MCP]):
    """It goes in an agent's tools whole, or at an app's top level."""


def connectors_in(entry: object) -> list[Connector] | None:
    """What one entry of an agent's tools stands for, or None if it is of another kind."""
    if isinstance(entry, Connector):
        return [entry]
    if isinstance(entry, Servers):
        return list(entry)
    # "export.json" is also a name that another app's tool may have.
    if isinstance(entry, os.PathLike) or (
        isinstance(entry, str)
        and entry.endswith(".json")
        and ("/" in entry or Path(entry).is_file())
    ):
        return list(MCP.from_file(entry))
    return None


def _check_lists(owner: str, **options: Sequence[str]) -> None:
    for option, value in options.items():
        if not (isinstance(value, list | tuple | set) and all(isinstance(e, str) for e in value)):
            raise DefinitionError(f"`{option}` of {owner} is {value!r}. Use a list of names.")


def _check_tables(owner: str, kind: type, **options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if not (
            isinstance(value, Mapping)
            and all(isinstance(k, str) and isinstance(v, kind) for k, v in value.items())
        ):
            what = "text" if kind is str else "dicts"
            raise DefinitionError(f"`{option}` of {owner} is not a dict of {what}, by name.")
