"""What the library returns. `raw` is the same thing as MCP writes it, with every field."""

from collections.abc import Iterable
from typing import Any, Self

import attrs

from mcpsup.catalog.server_catalog import Entry
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.supervision.reply import Reply


@attrs.frozen(kw_only=True)
class _Listed:
    name: str
    server: str
    description: str
    raw: dict[str, Any] = attrs.field(repr=False, hash=False)

    @classmethod
    def _from(cls, entry: Entry, item: Json) -> Self:
        # A copy, which the host may change.
        raw = codec.plain(item)
        return cls(
            name=raw["name"],
            server=entry.server,
            description=raw.get("description", ""),
            raw=raw,
            **cls._fields(entry, raw),
        )

    @staticmethod
    def _fields(entry: Entry, raw: Json) -> Json:
        return {}


@attrs.frozen(kw_only=True)
class Tool(_Listed):
    own_name: str
    input_schema: dict[str, Any] = attrs.field(repr=False, hash=False)
    output_schema: dict[str, Any] | None = attrs.field(repr=False, hash=False)
    read_only: bool  # as the server claims

    @staticmethod
    def _fields(entry: Entry, raw: Json) -> Json:
        return {
            "own_name": entry.own,
            "input_schema": raw["inputSchema"],
            "output_schema": raw.get("outputSchema"),
            "read_only": raw.get("annotations", {}).get("readOnlyHint", False),
        }


@attrs.frozen(kw_only=True)
class Prompt(_Listed):
    own_name: str
    arguments: list[dict[str, Any]] = attrs.field(hash=False)

    @staticmethod
    def _fields(entry: Entry, raw: Json) -> Json:
        return {"own_name": entry.own, "arguments": raw.get("arguments", [])}


@attrs.frozen(kw_only=True)
class Resource(_Listed):
    uri: str
    mime_type: str | None

    @staticmethod
    def _fields(entry: Entry, raw: Json) -> Json:
        return {"uri": raw["uri"], "mime_type": raw.get("mimeType")}


@attrs.frozen(kw_only=True)
class ResourceTemplate(_Listed):
    uri_template: str
    mime_type: str | None

    @staticmethod
    def _fields(entry: Entry, raw: Json) -> Json:
        return {"uri_template": raw["uriTemplate"], "mime_type": raw.get("mimeType")}


@attrs.frozen
class ToolResult:
    raw: dict[str, Any]
    # The server has restarted since this supervisor's last result from it: its memory is gone.
    restarted: bool = False
    # After such a restart: the setup tools that were called again, and those that could not be.
    restored: tuple[str, ...] = ()
    not_restored: tuple[str, ...] = ()

    @classmethod
    def _of(cls, raw: dict[str, Any], reply: Reply) -> "ToolResult":
        return cls(raw, reply.restarted, reply.restored.tools, reply.restored.missing)

    @property
    def content(self) -> list[dict[str, Any]]:
        return list(self.raw["content"])

    @property
    def text(self) -> str:
        """The text blocks, joined by line breaks."""
        return _text(block for block in self.content if block["type"] == "text")

    @property
    def structured(self) -> Any:
        return self.raw.get("structuredContent")

    @property
    def is_error(self) -> bool:
        return bool(self.raw.get("isError"))


@attrs.frozen
class ResourceResult:
    raw: dict[str, Any]

    @property
    def contents(self) -> list[dict[str, Any]]:
        return list(self.raw["contents"])

    @property
    def text(self) -> str:
        return _text(self.contents)


@attrs.frozen
class PromptResult:
    raw: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.raw["messages"])

    @property
    def description(self) -> str:
        return str(self.raw.get("description") or "")

    @property
    def text(self) -> str:
        return _text(message["content"] for message in self.messages)


@attrs.frozen
class Completion:
    values: list[str]
    total: int | None
    has_more: bool


@attrs.frozen
class Progress:
    progress: float
    total: float | None = None
    message: str | None = None


def _text(blocks: Iterable[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if isinstance(block.get("text"), str))
