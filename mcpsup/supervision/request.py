"""What a caller asks for, which never changes on its way to a server."""

import itertools
from collections.abc import Mapping
from typing import Any, Final

import trio
from msgspec import Struct, field
from msgspec.structs import force_setattr

from mcpsup.catalog.apps import Audience
from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Era, Kind
from mcpsup.supervision.caller import Client, Conversation

IDEMPOTENCY_KEY: Final = "mcpsup/idempotencyKey"  # in `_meta`
MAX_KEY_LENGTH: Final = 256

_ids: Final = itertools.count(1)


class CallRequest(Struct, frozen=True, eq=False):
    """One request of one client. The trace context travels in `params["_meta"]`."""

    client: Client
    method: str
    params: Json
    server: str | None = None  # given by a caller that uses this server's own names
    timeout: float | None = None  # in place of the server's setting
    # What a modern client can be asked during this request, and the logs that it wants of it.
    capabilities: Json | None = None
    log_level: str | None = None
    # Given by a caller that takes a task in place of the result: a legacy client's `task`, or
    # an empty one from a modern client with the extension.
    task: Json | None = None
    fresh: bool = False  # a read that must not come from the cache
    conversation: Conversation | None = None  # if its client has several
    approved_hints: Json | None = None  # the tool's annotations, as `approve` was shown them
    audience: Audience | None = None  # "app" if a page may have made it; "model" if a model has
    is_attended: bool = False  # it ends with its caller, even if it has an idempotency key
    # No caller gives the rest.
    id: int = field(default_factory=_ids.__next__)  # unique within this process
    created: float = field(default_factory=trio.current_time)
    kind: Kind | None = None  # of the item that it is about, if any
    target: str = ""  # that item, as the caller names it; or else the method
    is_probe: bool = False
    secret_arguments: Json | None = None  # the fixed ones that have placeholders, once it is routed

    def __post_init__(self) -> None:
        kind, name = methods.subject(self.method, self.params)
        force_setattr(self, "kind", kind)
        force_setattr(self, "target", self.method if kind is None else str(name))
        force_setattr(self, "is_probe", self.method == "ping")

    @property
    def conversations(self) -> tuple[Conversation, ...]:
        """Those that it belongs to, with the narrowest first."""
        own = self.client.conversation
        return (own,) if self.conversation is None else (self.conversation, own)

    @property
    def era(self) -> Era:
        return self.client.era if self.capabilities is None else "modern"


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout > 0:
        raise ValueError("timeout must be above zero")


def check_key(key: object) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
        raise ValueError(f"an idempotency key must be a string of 1 to {MAX_KEY_LENGTH} characters")
    return key


def meta_with_key(meta: Mapping[str, Any] | None, key: str | None) -> Json:
    """The `_meta` of a library call. Raises TypeError or ValueError if either is unusable."""
    if not isinstance(meta, Mapping | None):
        raise TypeError(f"meta must be a dict, not {type(meta).__name__}")
    merged = dict(meta or {})
    if key is not None:
        if merged.get(IDEMPOTENCY_KEY) not in (None, key):
            raise ValueError("idempotency_key and meta give different keys")
        merged[IDEMPOTENCY_KEY] = key
    if merged.get(IDEMPOTENCY_KEY) is not None:
        check_key(merged[IDEMPOTENCY_KEY])
    return merged
