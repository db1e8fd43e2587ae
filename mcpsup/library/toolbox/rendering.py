"""A result as the text that a model reads."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup.errors import Error, ServerError
from mcpsup.library.values import ToolResult
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import printable, shorten, whole_characters

MAX_INSTRUCTIONS: Final = 4000
_FROM_URL_SAFE: Final = str.maketrans("-_", "+/")


@attrs.frozen(kw_only=True)
class Attachment:
    """Binary data in a result. The output describes it by its number, counted from 1."""

    mime_type: str
    data: bytes = attrs.field(repr=False)
    uri: str | None = None
    path: Path | None = None  # with a spill folder


@attrs.frozen(kw_only=True)
class Outcome:
    """What became of a model's tool call. Give `output` to the model, whatever `ok` says."""

    ok: bool
    output: str
    result: ToolResult | None = attrs.field(default=None, repr=False)
    error: Error | None = None  # why there is no result
    attachments: tuple[Attachment, ...] = ()
    truncated: bool = False
    path: Path | None = None  # the whole output, if it was truncated and there is a spill folder


def parts(result: ToolResult) -> list[str | Attachment]:
    found = [_part(block) for block in result.content]
    texts = [block["text"] for block in result.content if block["type"] == "text"]
    if result.structured is not None and not _is_repeated(result.structured, texts):
        found.append(codec.as_text(result.structured))
    return found


def value(outcome: Outcome) -> Any:
    """The structured content if the output says just that, and otherwise the output."""
    result = outcome.result
    if result is None or not isinstance(result.structured, dict) or not result.structured:
        return outcome.output
    return result.structured if _parsed(outcome.output) == result.structured else outcome.output


def as_text(found: list[str | Attachment], *, is_error: bool) -> str:
    lines, number = [], 0
    for part in found:
        number += isinstance(part, Attachment)
        lines.append(part if isinstance(part, str) else _describe(part, number))
    text = whole_characters("\n".join(lines))
    if not text.strip():
        return "Error: the tool failed without saying why." if is_error else "(no output)"
    return f"Error: {text}" if is_error and not text.lower().startswith("error") else text


def error_text(error: Error) -> str:
    data = error.data if isinstance(error, ServerError) else None
    details = "" if data is None else f"\n{codec.as_text(data)}"
    return whole_characters(f"Error: {error}{details}")


def cut(text: str, notice: str, limit: int, path: Path | None) -> str:
    """As much of `text` as leaves room for saying that it was cut, and for the notice."""
    rest = f"The whole is in {path}" if path else "Ask for less to see the rest."
    endings = [f"\n[Truncated: {len(text):,} characters in all. {rest}]", "\n[Truncated]"]
    for ending in [*(one + notice for one in endings), *endings]:
        if len(ending) <= limit:
            return text[: limit - len(ending)] + ending
    return shorten(text, limit)


def instructions_block(texts: Mapping[str, str]) -> str:
    """No server can write a tag here, so none can leave its own block."""
    import html  # its table of names is slow to load

    blocks = [
        f'<server name="{html.escape(printable(server))}">\n'
        f"{shorten(html.escape(text.strip(), quote=False), MAX_INSTRUCTIONS)}\n</server>"
        for server, text in texts.items()
    ]
    whole = "\n".join(["<mcp_server_instructions>", *blocks, "</mcp_server_instructions>"])
    return whole_characters(whole) if blocks else ""


def _part(block: Json) -> str | Attachment:
    resource = as_object(block.get("resource"))
    uri = str(resource.get("uri", ""))
    match block["type"]:
        case "text":
            return str(block["text"])
        case "image" | "audio":
            return _attachment(block["data"], block["mimeType"], None)
        case "resource" if isinstance(resource.get("blob"), str):
            return _attachment(resource["blob"], resource.get("mimeType"), uri)
        case "resource":
            return f"[resource {_label(uri)}]\n{resource.get('text', '')}"
        case "resource_link":
            link = f"[link to {_label(block['name'])}: {_label(block['uri'])}]"
            return f"{link} {block.get('description', '')}".strip()
    return codec.as_text(block)


def _attachment(encoded: str, mime_type: Any, uri: str | None) -> str | Attachment:
    kind = str(mime_type or "application/octet-stream")
    try:
        data = base64.b64decode(encoded.rpartition(",")[2].translate(_FROM_URL_SAFE) + "==")
    except ValueError:
        return f"[{_label(kind)} that is not valid base64]"
    return Attachment(mime_type=kind, data=data, uri=uri)


def _describe(one: Attachment, number: int) -> str:
    facts = [_label(one.mime_type), f"{len(one.data):,} bytes"]
    facts += [f"from {_label(one.uri)}"] if one.uri else []
    facts += [f"saved as {one.path}"] if one.path else []
    return f"[attachment {number}: {', '.join(facts)}]"


def _label(text: str) -> str:
    return printable(shorten(text, 2048))


def _parsed(text: str) -> Any:
    try:
        return codec.decode(text.encode(errors="replace"))
    except ValueError:
        return text


def _is_repeated(structured: Any, texts: list[str]) -> bool:
    """Most servers send structured content as text too, some without its one-key wrapper."""
    values = list(map(_parsed, texts))
    inner = list(structured.values()) if len(as_object(structured)) == 1 else []
    forms = [*texts, *values, texts, values] if texts else []
    return any(one in forms for one in [structured, *inner])
