"""The HTTP headers that mirror a modern request's body, for both those who send and check them."""

import base64
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, Final

from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json, as_number, as_object, as_scalar, as_text, open_members
from mcpsup.protocol.revisions import TRACE_CONTEXT

VERSION: Final = "mcp-protocol-version"
SESSION: Final = "mcp-session-id"

_MARK: Final = "x-mcp-header"
_ENCODED: Final = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_NOT_SCHEMAS: Final = {"default", "const", "enum", "examples"}
_NUMBER: Final = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NAMED_BY_TASK: Final = {"tasks/get", "tasks/update", "tasks/cancel"}

# For each marked argument, its header and its path in the arguments.
Marks = dict[str, tuple[str, ...]]


def is_token(text: str) -> bool:
    return re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", text) is not None


def marks(schema: Json) -> Marks:
    """The arguments that a tool wants as headers. Raises ValueError if it asks wrongly."""
    found: Marks = {}
    for path, marked in _marked(schema, ()):
        name, types = marked[_MARK], marked.get("type")
        types = [one for one in (types if isinstance(types, list) else [types]) if one != "null"]
        if not path:
            raise ValueError(f"{_MARK} is on something other than a plain property")
        if not isinstance(name, str) or not is_token(name):
            raise ValueError(f"{_MARK} is not a header's name")
        if not types or not all(one in ("string", "integer", "boolean") for one in types):
            raise ValueError(f"{_MARK} is on a property that is no string, integer or boolean")
        if found.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{_MARK} names one header twice")
    return found


def _marked(
    schema: Any, path: tuple[str, ...] | None
) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Each marked schema, with its path if it is reached through `properties` alone."""
    if isinstance(schema, list):
        for member in schema:
            yield from _marked(member, None)
    for key, value in as_object(schema).items():
        if key == _MARK:
            yield path, schema
        elif key == "properties":
            for name, member in as_object(value).items():
                yield from _marked(member, None if path is None else (*path, name))
        elif key not in _NOT_SCHEMAS:
            yield from _marked(value, None)


def mirrored(method: str, params: Json, marked: Marks) -> dict[str, Any]:
    """The headers that a request must have, each with its value in the body."""
    return {name: one for name, one in expected(method, params, marked).items() if one is not None}


def expected(method: str, params: Json, marked: Marks) -> dict[str, Any]:
    """Like `mirrored`, with None for each header that the body gives no value, and so forbids."""
    values: dict[str, Any] = {"mcp-method": method}
    if methods.lookup(method).is_use:
        _, values["mcp-name"] = methods.subject(method, params)
    elif method in _NAMED_BY_TASK:
        values["mcp-name"] = as_scalar(params.get("taskId"))
    arguments = open_members(params.get("arguments")) if marked else {}
    for header, path in marked.items():
        value = arguments
        for step in path[:-1]:
            value = open_members(value.get(step))
        values[header] = as_scalar(value.get(path[-1]))
    return {
        name: one if isinstance(one, str | bool) or as_number(one) is not None else None
        for name, one in values.items()
    }


def encode(value: Any) -> str:
    text = value if isinstance(value, str) else as_text(value)
    if (
        re.fullmatch(r"[\x20-\x7e]*", text)
        and text == text.strip()
        and not _ENCODED.fullmatch(text)
    ):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def mismatch(values: dict[str, Any], headers: Mapping[str, str]) -> str | None:
    """The first header that is missing, or says what the body does not. See `expected`."""
    return next((name for name, one in values.items() if not _says(headers.get(name), one)), None)


def _says(header: str | None, value: Any) -> bool:
    if header is None or value is None:
        return header is value
    if not header.isascii():
        return False
    try:
        if encoded := _ENCODED.fullmatch(header):
            header = base64.b64decode(encoded[1], validate=True).decode(errors="surrogatepass")
        plain = value if isinstance(value, str) else as_text(value)
        if header == plain or as_number(value) is None:
            return header == plain
        return _NUMBER.fullmatch(header) is not None and Decimal(header) == Decimal(plain)
    except (ValueError, ArithmeticError):
        return False


def trace_context(fields: Mapping[str, Any]) -> dict[str, str]:
    """The W3C trace context in some headers or in a `_meta`, as far as a header can hold it."""
    if "traceparent" not in fields:
        return {}
    values = {name: fields.get(name) for name in TRACE_CONTEXT}
    return {
        name: value.strip()
        for name, value in values.items()
        if isinstance(value, str) and value.isascii() and value.isprintable() and len(value) <= 8192
    }
