"""Reading the JSON file in which desktop clients and editors list their MCP servers."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.naming import fit_names

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_URLS = ("url", "serverUrl", "httpUrl")
_TYPES = ("stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp", "sse")


def read_servers(path: Path) -> list[dict[str, Any]]:
    """The keywords of `MCP` for each server that is not disabled."""
    try:
        servers = _servers(_parse(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise DefinitionError(f"Cannot read {path.absolute()}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DefinitionError(f"{path} is not a JSON file of MCP servers: {error}.") from None
    folder = path.absolute().parent
    places = {
        "${workspaceFolder}": folder.parent if folder.name in (".vscode", ".cursor") else folder,
        "${userHome}": Path.home(),
    }
    prefixes = fit_names({name: name for name in servers}, longest=32)
    found = []
    for name, entry in servers.items():
        try:
            if keywords := _keywords(entry, places):
                found.append(keywords | {"prefix": prefixes[name]})
        except ValueError as error:
            raise DefinitionError(f"The server {name!r} in {path} {error}.") from None
    return found


def _parse(text: str) -> Any:
    """Editors allow comments and trailing commas. Blanking them keeps the places of errors."""
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=without_repeats, parse_float=str)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        seen = set[str]()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key!r:.100} is there twice")
            seen.add(key)
    return mapping


def _servers(document: Any) -> dict[str, Any]:
    if isinstance(document, dict):
        holder = document["mcp"] if isinstance(document.get("mcp"), dict) else document
        for key in ("mcpServers", "servers"):
            if isinstance(servers := holder.get(key), dict):
                return servers
    raise ValueError('it has no "mcpServers" object')


def _keywords(entry: Any, places: dict[str, Path]) -> dict[str, Any] | None:
    def text(value: Any) -> str:
        if isinstance(value, dict | list) or value is None:
            raise ValueError("has a list, an object or a null where text belongs")
        value = value if isinstance(value, str) else json.dumps(value)
        for variable, place in places.items():
            value = value.replace(variable, str(place))
        return str(value)

    def field(key: str, kind: type) -> Any:
        if not isinstance(value := entry.get(key), kind | None):
            what = {list: "a list", dict: "an object", bool: "true or false"}[kind]
            raise ValueError(f'has a "{key}" that is not {what}')
        return value or kind()

    if not isinstance(entry, dict):
        raise ValueError("is not an object")
    if field("disabled", bool) or ("enabled" in entry and not field("enabled", bool)):
        return None
    if (kind := entry.get("type") or entry.get("transport") or "http") not in _TYPES:
        raise ValueError(f'has the type {kind!r}. Use "stdio", "http" or "sse"')
    if entry.get("envFile"):
        raise ValueError('has an "envFile". Name its variables in "env", as "${NAME}"')
    url = next(filter(None, map(entry.get, _URLS)), None)
    if bool(url) == bool(entry.get("command")):
        raise ValueError('needs either a "command" or a "url"')

    keywords: dict[str, Any] = {
        "exclude": [*field("disabledTools", list), *field("excludeTools", list)],
        "include": None if entry.get("includeTools") is None else field("includeTools", list),
    }
    if url:
        return keywords | {
            "url": text(url),
            "transport": "sse" if kind == "sse" else "http",
            "headers": {name: text(value) for name, value in field("headers", dict).items()},
        }
    program = text(entry["command"])
    is_a_line = not (field("args", list) or Path(program).is_file())
    command = shlex.split(program) if is_a_line else [program, *map(text, field("args", list))]
    return keywords | {
        "command": command,
        "env": {name: text(value) for name, value in field("env", dict).items()},
        "cwd": text(entry["cwd"]) if entry.get("cwd") else None,
    }
