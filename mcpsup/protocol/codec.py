"""JSON to and from bytes.

msgspec does the work. It refuses some things that peers really write (NaN, half a surrogate pair,
bytes that are not UTF-8, a raw tab in a string), so the standard library takes over for those.
"""

import gc
import json
import math
from typing import Any, Final

import msgspec

from mcpsup.text import whole_characters

Json = dict[str, Any]

MAX_DEPTH: Final = 256

_decode: Final = msgspec.json.Decoder().decode
_encode: Final = msgspec.json.Encoder().encode
_encode_into: Final = msgspec.json.Encoder().encode_into


def decode(data: bytes, *, mend: bool = False) -> Any:
    """The value in `data`. Raises ValueError if there is none, or it is nested too deeply.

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


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        # The members of every list and dict of one level, gathered in C.
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(member, dict | list) for member in level)
