"""What a page is sent of a server's answer: enough to read, and little enough to draw at once."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from mcpsup.protocol import codec, syntax
from mcpsup.protocol.codec import Json, as_list, as_object, as_scalar

MAX_TEXT: Final = 100_000  # characters, in all of an answer's blocks
MAX_MEDIA: Final = 16 * 2**20  # characters of base64, likewise
MAX_BLOCKS: Final = 200

_WORTH_INDENTING: Final = 2 * 2**20
_MAX_INDENTED: Final = 32 * 2**20  # size times depth, which is what indenting may cost
_MAX_LABEL: Final = 500
# Not SVG, which can hold a script.
_MEDIA: Final = re.compile(
    r"(image)/(?:png|jpeg|gif|webp|avif|bmp)|(audio)/[\w.+-]{1,40}", re.ASCII
)
_BASE64: Final = re.compile(r"[A-Za-z0-9+/\r\n]*+={0,2}\s*")


def of_json(data: bytes, whole_size: int | None = None) -> Json:
    """The start of some JSON, indented. With `whole_size`, the data is itself only a start."""
    size = whole_size or len(data)
    is_whole = whole_size is None
    if (
        is_whole
        and size <= _WORTH_INDENTING
        and not syntax.is_deeper(data, _MAX_INDENTED // max(1, size))
    ):
        with contextlib.suppress(msgspec.DecodeError):
            data = msgspec.json.format(data)
    text = data[:MAX_TEXT].decode(errors="ignore")
    return {"text": text, "size": size, "is_cut": not is_whole or len(data) > MAX_TEXT}


def of_answer(data: bytes) -> Json:
    """The result of a tool, a resource or a prompt, as `blocks` to show and as JSON."""
    result = as_object(codec.read(data, mend_halves=True)[0])
    found = list(_blocks_of(result))
    budget = _Budget()
    structured = result.get("structuredContent")
    return {
        "is_error": result.get("isError") is True,
        "blocks": [budget.excerpt(block) | {"role": role} for role, block in found[:MAX_BLOCKS]],
        "has_more_blocks": len(found) > MAX_BLOCKS,
        "structured": None if structured is None else of_json(codec.encode(structured)),
        "json": of_json(data),
    }


def _blocks_of(result: Json) -> Iterator[tuple[str, Json]]:
    for block in as_list(result.get("content"), MAX_BLOCKS + 1):
        yield "", as_object(block)
    for contents in as_list(result.get("contents"), MAX_BLOCKS + 1):
        yield "", {"type": "resource", "resource": contents}
    for message in map(as_object, as_list(result.get("messages"), MAX_BLOCKS + 1)):
        yield _label(message.get("role")), as_object(message.get("content"))


class _Budget:
    """How much more text and media one answer may put on the page."""

    def __init__(self) -> None:
        self._text, self._media = MAX_TEXT, MAX_MEDIA

    def excerpt(self, block: Json) -> Json:
        if block.get("type") == "resource":
            block = as_object(block.get("resource"))
        about = {"uri": _label(block.get("uri")), "mime_type": _label(block.get("mimeType"))}
        if isinstance(text := as_scalar(block.get("text")), str):
            return about | self._of_text(text)
        if isinstance(data := as_scalar(block.get("data") or block.get("blob")), str):
            return about | self._of_binary(data, about["mime_type"].lower())
        if block.get("type") == "resource_link":
            return about | {"kind": "link", "name": _label(block.get("name"))}
        return about | self._of_text(codec.as_text(block))

    def _of_text(self, text: str) -> Json:
        shown = text[: self._text]
        self._text -= len(shown)
        size = len(text) if text.isascii() else len(text.encode(errors="replace"))
        return {"kind": "text", "text": shown, "size": size, "is_cut": len(shown) < len(text)}

    def _of_binary(self, data: str, mime_type: str) -> Json:
        size, media = len(data) * 3 // 4, _MEDIA.fullmatch(mime_type)
        if not (media and len(data) <= self._media and _BASE64.fullmatch(data)):
            return {"kind": "binary", "size": size}
        self._media -= len(data)
        return {
            "kind": media[1] or media[2],
            "size": size,
            "url": f"data:{mime_type};base64,{data}",
        }


def _label(value: Any) -> str:
    return text[:_MAX_LABEL] if isinstance(text := as_scalar(value), str) else ""
