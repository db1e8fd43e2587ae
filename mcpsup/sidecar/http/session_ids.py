"""Legacy session ids that any process with the same key can honour.

An id is `payload.signature`, both in URL-safe base64. The payload is a JSON array: the format's
version, a random name, the expiry time, the endpoint's server, the revision and the capabilities.
"""

import base64
import functools
import hmac
import itertools
import os
import secrets
import time
from collections.abc import Callable
from typing import Final

import attrs

from mcpsup import storage
from mcpsup.platform.locks import locked
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import QUESTIONS

LIFETIME: Final = 7 * 24 * 3600
_VERSION: Final = 1
_FEATURES: Final = ("form", "url", "tools", "context")
# Proxies allow a response's head as little as 4 KiB, and base64 adds a third.
MAX_CAPABILITIES: Final = 1536
_MOST_PARTS: Final = 256
_COLLECTIONS: Final = ("extensions", "experimental")


@attrs.frozen
class SignedSessionId:
    """The contents of an `Mcp-Session-Id`: enough to resume its session in another process."""

    server: str | None
    revision: str
    capabilities: Json
    name: str = attrs.Factory(lambda: secrets.token_urlsafe(12))
    expires: int = attrs.Factory(lambda: int(time.time()) + LIFETIME)

    def signed(self, key: bytes) -> str:
        brief = _bounded(self.capabilities)
        fields = [_VERSION, self.name, self.expires, self.server, self.revision, brief]
        payload = _base64(codec.encode(fields))
        return f"{payload}.{_signature(payload, key)}"

    @classmethod
    def verified(cls, text: str, key: bytes) -> "SignedSessionId | None":
        try:
            session_id = _authentic(text, key)
        except ValueError:
            return None
        return session_id if time.time() < session_id.expires else None


def _bounded(capabilities: Json) -> Json:
    """As many capabilities as fit, so that a client cannot make the id long.

    What is needed to put questions always does. Of the others, and of the extensions, the smallest
    come first. Each is kept whole or not at all, since it could mean something else in part.
    """
    if len(codec.encode(capabilities)) <= MAX_CAPABILITIES:
        return capabilities
    kept: Json = {
        name: {feature: {} for feature in _FEATURES if feature in as_object(capabilities[name])}
        for name in QUESTIONS.values()
        if capabilities.get(name) not in (None, False)
    }
    parts = [{"tasks": capabilities["tasks"]}] if "tasks" in capabilities else []
    others: list[Json] = []
    for name, value in itertools.islice(capabilities.items(), _MOST_PARTS):
        if name in _COLLECTIONS:
            members = itertools.islice(as_object(value).items(), _MOST_PARTS)
            others += [{name: {key: settings}} for key, settings in members]
        else:
            others.append({name: value})
    for part in parts + sorted(others, key=lambda part: len(codec.encode(part))):
        [(name, value)] = part.items()
        more = kept | {name: kept.get(name, {}) | value if name in _COLLECTIONS else value}
        if len(codec.encode(more)) <= MAX_CAPABILITIES:
            kept = more
    return kept


@functools.lru_cache(1024)  # which keeps no refusal, and so nothing of a stranger's
def _authentic(text: str, key: bytes) -> SignedSessionId:
    payload, _, signature = text.partition(".")
    if not text.isascii() or not hmac.compare_digest(signature, _signature(payload, key)):
        raise ValueError("it is not signed with this key")
    version, *fields = codec.decode(base64.urlsafe_b64decode(payload + "=="), exact=True)
    if version != _VERSION:
        raise ValueError("it is of another format")
    name, expires, server, revision, capabilities = fields
    return SignedSessionId(server, revision, capabilities, name, expires)


async def signing_key(warn: Callable[[str], None]) -> bytes:
    if secret := os.environ.get("MCPSUP_SECRET"):
        return os.fsencode(secret)
    path, fresh = storage.state_folder() / "secret.json", secrets.token_urlsafe(32)
    try:
        async with locked(path):
            if isinstance(kept := storage.read(path, _VERSION).get("secret"), str) and kept:
                return kept.encode()
            storage.write(path, _VERSION, {"secret": fresh})
    except OSError as error:
        warn(f"sessions will not outlive this process, as their key cannot be kept: {error}")
    return fresh.encode()


def _signature(payload: str, key: bytes) -> str:
    return _base64(hmac.digest(key, payload.encode(), "sha256"))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
