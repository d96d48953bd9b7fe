"""Which credentials an operation gets, and where in its request they go."""

import base64
import os
from dataclasses import dataclass

from toolrail.connectors import OpenAPI
from toolrail.errors import DefinitionError, SetupError
from toolrail_worker.connectors.credentials import Secrets
from toolrail_worker.connectors.openapi.documents import Document, Node

Place = tuple[str, str]
"""A location, such as "header", and a name there."""


@dataclass(frozen=True)
class _Scheme:
    place: Place
    word: str = ""
    """What comes before the credential, as in "Bearer"."""


class Security:
    def __init__(self, connector: OpenAPI, document: Document, secrets: Secrets) -> None:
        self._connector, self._document, self._secrets = connector, document, secrets
        components = document.node(document.root.get("components"), "components")
        declared = document.node(components.get("securitySchemes"), "securitySchemes")
        read = {name: _scheme(document.node(each, name)) for name, each in declared.items()}
        self._schemes = {name: scheme for name, scheme in read.items() if scheme}
        for name, template in connector.credentials.items():
            if name not in self._schemes:
                raise DefinitionError(
                    f"The {connector.label} has no API key, bearer or basic scheme named {name!r}. "
                    f"Choose from: {', '.join(self._schemes) or 'none'}. Or use `headers`."
                )
            if template in os.environ:
                raise DefinitionError(f'Write the credential {name!r} as "${{{template}}}".')
        places = [each.place for each in self._schemes.values()]
        places += [("header", name) for name in connector.headers]
        self._reserved = {(location, name.lower()) for location, name in places}

    def reserves(self, location: str, name: str) -> bool:
        """Whether a credential may go there, so that the model may put nothing there."""
        return (location, name.lower()) in self._reserved

    def schemes_of(self, operation: Node, parameters: list[Place]) -> list[str]:
        """The first alternative that we have all of. Some files use a parameter instead."""
        given = self._connector.credentials
        wanted = operation.get("security", self._document.root.get("security"))
        alternatives = [each for each in self._document.nodes(wanted, "security") if each]
        best = min(alternatives, key=lambda each: not each.keys() <= given.keys(), default={})
        named = {(location, name.lower()) for location, name in parameters}
        return [
            name
            for name, (location, key) in ((name, self._schemes[name].place) for name in given)
            if name in best or (location, key.lower()) in named
        ]

    def values(self, schemes: list[str]) -> dict[Place, str]:
        """What to send, with the connector's `headers`. It raises SetupError."""
        found = {
            ("header", name): self._secrets.expand(template, name).strip()
            for name, template in self._connector.headers.items()
        }
        for name in schemes:
            scheme = self._schemes[name]
            found[scheme.place] = self._value(scheme, self._connector.credentials[name])
        for (_, name), value in found.items():
            if not value.isprintable():
                raise SetupError(f"the value for {name} holds a control character")
        return found

    def _value(self, scheme: _Scheme, template: str) -> str:
        self._secrets.add(value := self._secrets.expand(template).strip())
        if scheme.word == "Basic":
            user, _, password = value.partition(":")
            self._secrets.add(password or user)
            self._secrets.add(value := base64.b64encode(f"{user}:{password}".encode()).decode())
        return f"{scheme.word} {value}".lstrip()


def _scheme(node: Node) -> _Scheme | None:
    kind, word = node.get("type"), str(node.get("scheme")).capitalize()
    if kind == "apiKey" and node.get("in") in ("header", "query", "cookie") and node.get("name"):
        return _Scheme((node["in"], str(node["name"])))
    if kind in ("oauth2", "openIdConnect"):
        return _Scheme(("header", "Authorization"), "Bearer")
    if kind == "http" and word in ("Basic", "Bearer"):
        return _Scheme(("header", "Authorization"), word)
    return None
