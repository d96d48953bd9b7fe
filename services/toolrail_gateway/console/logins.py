"""Who a browser is logged in as, which it keeps in a cookie that only gateways can read."""

import base64
import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

from cryptography.fernet import Fernet, InvalidToken
from starlette.requests import Request
from starlette.responses import Response

from toolrail.roles import Role, holds, may_call

LOGIN_SECONDS = 12 * 3600

_SECTIONS = (
    ("sessions", "/", "ListSessions"),
    ("approvals", "/approvals", "WatchApprovals"),
    ("talk", "/talk", "StartRun"),
    ("agents", "/agents", "GetStats"),
    ("tools", "/tools", "GetStats"),
    ("workers", "/workers", "GetCatalog"),
)


@dataclass(frozen=True, repr=False)
class Login:
    """Until a person has logged in it has only its token, for the login form."""

    key: str = ""
    name: str = ""
    token: str = field(default_factory=secrets.token_urlsafe)
    """What each form must send back. No other site can learn it."""
    roles: Sequence[str] = (Role.ADMIN,)
    """They choose only what pages offer. The coordinator decides what is allowed."""

    def may(self, method: str) -> bool:
        return may_call(self.roles, method)

    @property
    def may_approve(self) -> bool:
        return holds(self.roles, Role.APPROVE)

    @property
    def sections(self) -> dict[str, str]:
        """The path of each that the key can open. The first is its home."""
        return {name: path for name, path, method in _SECTIONS if self.may(method)}


class Cookies:
    def __init__(self, secret: str | None) -> None:
        made = hashlib.shake_256(f"toolrail console {secret or secrets.token_hex()}".encode())
        material = made.digest(36)
        self._cipher = Fernet(base64.urlsafe_b64encode(material[:32]))
        # A browser keeps cookies by host and not by port, so two stacks need two names.
        self._name = f"toolrail-{material[32:].hex()}" if secret else "toolrail"

    def read(self, request: Request) -> Login:
        sealed = request.cookies.get(self._name, "").encode()
        try:
            return Login(*json.loads(self._cipher.decrypt(sealed, ttl=LOGIN_SECONDS)))
        except InvalidToken:
            return Login()

    def write(self, request: Request, response: Response, login: Login) -> None:
        plain = json.dumps(astuple(login), ensure_ascii=False)
        response.set_cookie(
            self._name,
            self._cipher.encrypt(plain.encode()).decode(),
            max_age=LOGIN_SECONDS,
            httponly=True,
            samesite="lax",
            # TLS may end at a proxy, but the browser says what it used when it posts a form.
            secure=request.scope["scheme"] == "https"
            or request.headers.get("origin", "").startswith("https://"),
        )
