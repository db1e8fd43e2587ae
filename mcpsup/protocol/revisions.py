"""The revisions of MCP, and the words that they share. Revisions are dates, so they sort."""

import itertools
import re
from collections.abc import Iterator
from typing import Final, Literal

from msgspec import Struct

from mcpsup.protocol.codec import Json
from mcpsup.version import __version__

MODERN: Final = "2026-07-28"
LEGACY: Final = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
SUPPORTED: Final = (MODERN, *LEGACY)

Era = Literal["legacy", "modern"]

IDENTITY: Final[Json] = {"name": "mcpsup", "version": __version__}

# Keys of `_meta` in the modern era.
PROTOCOL_VERSION: Final = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES: Final = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO: Final = "io.modelcontextprotocol/clientInfo"
SERVER_INFO: Final = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL: Final = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID: Final = "io.modelcontextprotocol/subscriptionId"

# Extensions, as `capabilities.extensions` names them.
APPS: Final = "io.modelcontextprotocol/ui"
TASKS: Final = "io.modelcontextprotocol/tasks"

TRACE_CONTEXT: Final = ("traceparent", "tracestate", "baggage")

RESOURCE_NOT_FOUND: Final = -32002  # legacy only
HEADER_MISMATCH: Final = -32020
MISSING_CAPABILITY: Final = -32021
UNSUPPORTED_VERSION: Final = -32022
URL_ELICITATION_REQUIRED: Final = -32042  # 2025-11-25 only

# What a server may ask a client, and the capability that the client needs for it.
QUESTIONS: Final = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}

LOG_LEVELS: Final = (
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
)


# An update is matched to a subscription above it only this far into its URI.
_MAX_ENCLOSING: Final = 8192
_MAX_LEVELS: Final = 128


def era_of(revision: str) -> Era:
    return "modern" if revision >= MODERN else "legacy"


def negotiate(asked: object) -> str:
    """The revision with which we answer an `initialize`."""
    return next((one for one in LEGACY if one == asked), LEGACY[0])


def is_within(uri: str, subscribed: str) -> bool:
    """An update may be for something below the URI that was subscribed to."""
    below = (subscribed.rstrip("/") + "/", subscribed + "#", subscribed + "?")
    return uri == subscribed or uri.startswith(below)


def enclosing(uri: str) -> Iterator[str]:
    """The URIs that `uri` is within, shortest first, and then itself."""
    for found in itertools.islice(re.finditer(r"[/#?]", uri[:_MAX_ENCLOSING]), _MAX_LEVELS):
        yield uri[: found.start()]
        if found[0] == "/":
            yield uri[: found.end()]
    yield uri


def severity(level: str) -> int:
    return LOG_LEVELS.index(level)


class Kind(Struct, frozen=True, eq=False):
    """One of the four kinds of thing that a server lists."""

    noun: str
    method: str
    field: str  # of the result
    key: str  # the member that identifies an item
    capability: str

    @property
    def changed(self) -> str:
        """The notification that says the list has changed."""
        return f"notifications/{self.capability}/list_changed"

    @property
    def filter(self) -> str:
        """What a modern client listens for, to get that notification."""
        return f"{self.capability}ListChanged"


TOOLS: Final = Kind("tool", "tools/list", "tools", "name", "tools")
PROMPTS: Final = Kind("prompt", "prompts/list", "prompts", "name", "prompts")
RESOURCES: Final = Kind("resource", "resources/list", "resources", "uri", "resources")
TEMPLATES: Final = Kind(
    "resource template", "resources/templates/list", "resourceTemplates", "uriTemplate", "resources"
)
KINDS: Final = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)
