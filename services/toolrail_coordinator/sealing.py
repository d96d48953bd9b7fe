"""Encrypting the caller's context values, which are stored beside the log while a run lasts."""

import hashlib
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from toolrail_coordinator.core.state import Session

_NONCE_BYTES = 12


class Sealer:
    def __init__(self, secret: str) -> None:
        key = hashlib.scrypt(secret.encode(), salt=b"toolrail context", n=2**14, r=8, p=1, dklen=32)
        self._cipher = AESGCM(key)
        self._for_tags = hashlib.blake2b(key=key, person=b"toolrail tags").digest()

    def tag_key(self, tenant: str, session: Session) -> bytes:
        """One for a session and its forks, which have its memory and its first run's id."""
        whose = f"{tenant} {session.runs[0].id}".encode()
        return hashlib.blake2b(whose, key=self._for_tags, digest_size=16).digest()

    def seal(self, session_id: str, context: str | None) -> bytes | None:
        """None stands for a context that could not be opened, and opens as such."""
        if context is None:
            return bytes(_NONCE_BYTES)
        if not context:
            return None
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, context.encode(), session_id.encode())

    def open(self, session_id: str, sealed: bytes | None) -> str | None:
        """The context, or None if it was sealed with another secret."""
        if sealed is None:
            return ""
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, body, session_id.encode()).decode()
        except InvalidTag:
            return None
