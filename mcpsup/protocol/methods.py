"""The table of requests that a client can send, with how mcpsup treats each."""

import re
from typing import Final, Literal

from msgspec import Struct

from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import KINDS, PROMPTS, RESOURCES, TOOLS, Kind


class Method(Struct, frozen=True):
    """One row of the table."""

    name: str
    # The request names an item of this kind, and goes to the server that offers the item.
    routed_by: Kind | None = None
    # It lists this kind, and is answered from the catalog.
    lists: Kind | None = None
    # Whether it may be sent again after a server has read it. "tool" leaves that to the tool.
    replay: Literal["safe", "tool", "never"] = "never"
    # Its result may be kept for a time, which the modern era states in `ttlMs`.
    is_cacheable: bool = False
    # It uses its item: the audit log records it, and HTTP mirrors the item's name in a header.
    is_use: bool = False
    era: Literal["legacy", "modern", "both"] = "both"
    # It is about tasks, and is answered from those that mcpsup keeps for the client.
    is_for_tasks: bool = False


class _Table(dict[str, Method]):
    def __missing__(self, name: str) -> Method:
        """A method that is not in the table is never routed by name, replayed or cached."""
        return _UNKNOWN


METHODS: Final = _Table(
    {
        method.name: method
        for method in (
            Method("tools/call", TOOLS, replay="tool", is_use=True),
            Method("prompts/get", PROMPTS, replay="safe", is_use=True),
            Method("resources/read", RESOURCES, replay="safe", is_use=True, is_cacheable=True),
            Method("resources/subscribe", RESOURCES, replay="safe", era="legacy"),
            Method("completion/complete", RESOURCES, replay="safe"),
            *(Method(kind.method, lists=kind, replay="safe", is_cacheable=True) for kind in KINDS),
            Method("initialize", era="legacy"),
            Method("ping", era="legacy"),
            Method("logging/setLevel", era="legacy"),
            Method("resources/unsubscribe", era="legacy"),
            Method("server/discover", era="modern", is_cacheable=True),
            Method("subscriptions/listen", era="modern"),
            Method("tasks/get", is_for_tasks=True),
            Method("tasks/cancel", is_for_tasks=True),
            Method("tasks/result", is_for_tasks=True, era="legacy"),
            Method("tasks/list", is_for_tasks=True, era="legacy"),
            Method("tasks/update", is_for_tasks=True, era="modern"),
        )
    }
)
_UNKNOWN: Final = Method("")
lookup: Final = METHODS.__getitem__
# The notifications that mcpsup acts on, from either side.
_NOTIFICATIONS: Final = frozenset(kind.changed for kind in KINDS) | {
    "notifications/cancelled",
    "notifications/elicitation/complete",
    "notifications/initialized",
    "notifications/message",
    "notifications/resources/updated",
    "notifications/roots/list_changed",
    "notifications/subscriptions/acknowledged",
}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


_KNOWN: Final = frozenset(map(_letters, [*METHODS, *_NOTIFICATIONS]))


def is_unknown(name: str) -> bool:
    """Whether a request or notification may pass through as it is.

    A lenient server could take `Tools/Call`, `tools_call`, or a notification named `tools/call`,
    for a call that no filter has seen.
    """
    return _letters(name) not in _KNOWN


def subject(method: str, params: Json) -> tuple[Kind | None, object]:
    """The kind of item that a request is about, and the name or URI that it gives for it."""
    kind = lookup(method).routed_by
    if method == "completion/complete":
        params = as_object(params.get("ref"))
        kind = PROMPTS if params.get("type") == "ref/prompt" else kind
    return kind, kind and params.get(kind.key)


def with_subject(method: str, params: Json, kind: Kind, name: str) -> Json:
    """A copy of `params` that is about another name or URI."""
    if method == "completion/complete":
        return {**params, "ref": {**params["ref"], kind.key: name}}
    return {**params, kind.key: name}


def is_private(notification: str) -> bool:
    """Whether it may hold the data of whoever caused it."""
    return notification == "notifications/message" or is_unknown(notification)
