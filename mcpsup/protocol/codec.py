"""JSON to and from bytes.

msgspec does the work. It refuses some things that peers really write (NaN, half a surrogate pair,
bytes that are not UTF-8, a raw tab in a string), so the standard library takes over for those.
A number that a float cannot hold keeps its digits, except in such a message.
"""

import gc
import itertools
import json
import math
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any, Final, TypeVar

import msgspec

from mcpsup.text import whole_characters

Json = dict[str, Any]
T = TypeVar("T")

MAX_DEPTH: Final = 256


class _ExactNumber(float):
    """The nearest float to a number such as 1e400, which is written again as it came."""

    digits: str


def _read_number(text: str) -> float:
    number = float(text)
    if (shortest := _encode(number).decode()) == text or _is_same_number(shortest, text):
        return number
    exact = _ExactNumber(number)
    exact.digits = text
    return exact


def _is_same_number(one: str, other: str) -> bool:
    try:
        return Decimal(one) == Decimal(other)
    except InvalidOperation:  # "null" for an infinity, or an exponent without bounds
        return False


def _write_number(value: Any) -> msgspec.Raw:
    if not isinstance(value, _ExactNumber):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return msgspec.Raw(value.digits)


_decode: Final = msgspec.json.Decoder(float_hook=_read_number).decode
_encode: Final = msgspec.json.Encoder(enc_hook=_write_number).encode
_encode_into: Final = msgspec.json.Encoder(enc_hook=_write_number).encode_into


def decode(data: bytes, *, mend: bool = False) -> Any:
    """The value in `data`. Raises ValueError if there is none, or it is too deep or too wide.

    With `mend`, half a surrogate pair becomes U+FFFD.
    """
    try:
        try:
            value = _decode(data)
        except (msgspec.DecodeError, ValueError):
            text = data.decode("utf-8-sig", "replace")
            value = json.loads(text, strict=False, parse_float=_finite, parse_constant=_finite)
            if mend:
                value = json.loads(whole_characters(json.dumps(value, ensure_ascii=False)))
        if len(data) < 2 * MAX_DEPTH or not _too_deep(value):
            return value
    except RecursionError:
        pass
    except MemoryError:  # what had been built is free again, so the other clients can go on
        raise ValueError("it does not fit into the memory that mcpsup may use") from None
    raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def encode(value: Any) -> bytes:
    """`value` as one line, without its line break. Raises TypeError if JSON cannot hold it."""
    try:
        try:
            return _encode(value)
        except UnicodeEncodeError:
            return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    except (RecursionError, ValueError) as error:
        raise TypeError(f"cannot be written as JSON: {error}") from None


def encode_line(value: Any) -> bytes | bytearray:
    """With its line break, which is added without a copy."""
    try:
        _encode_into(value, line := bytearray())
    except (RecursionError, ValueError):
        return encode(value) + b"\n"
    line.append(10)
    return line


def with_plain_floats(value: T) -> T:
    """For other serializers, which may refuse a subclass of float. 1e400 becomes None."""
    if any(_ExactNumber in map(type, level) for level in _levels(value)):
        value = json.loads(encode(value), parse_float=_finite)
    return value


def as_text(value: Any) -> str:
    return encode(value).decode()


def as_object(value: Any) -> Json:
    """`value` if it is an object, as a peer should have sent it; otherwise an empty one."""
    return value if isinstance(value, dict) else {}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def _levels(value: Any) -> Iterator[list[Any]]:
    """The members of every list and dict, one level at a time. All the work is done in C."""
    level = [value]
    while level:
        is_container = map({dict, list}.__contains__, map(type, level))
        level = gc.get_referents(*itertools.compress(level, is_container))
        yield level


def _too_deep(value: Any) -> bool:
    deepest = next(itertools.islice(_levels(value), MAX_DEPTH - 1, None), ())
    return any(isinstance(member, dict | list) for member in deepest)
