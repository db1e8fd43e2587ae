"""JSON to and from bytes.

A peer's message is opened only as far as mcpsup reads it. Every other part is a `Raw`: a view of
the bytes that came, which `encode` writes out again. A decimal is never opened on its way through,
so it keeps its digits. The library's calls are plain values, so each function here takes both.

| To read | Use |
|---|---|
| one level | `as_object`, `as_list`, `as_scalar`, `as_number` |
| some members of an object that is passed on | `open_members` |
| all of it, for code that knows nothing of `Raw` | `plain` |

A `Raw` keeps its whole message in memory. What `as_object` and `plain` return does not.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final

import msgspec
from msgspec import Raw

from mcpsup.protocol import syntax

Json = dict[str, Any]

MAX_DEPTH: Final = 256
TOO_WIDE: Final = "it does not fit into the memory that mcpsup may use"
_TOO_DEEP: Final = f"it is nested more than {MAX_DEPTH} levels deep"
_LONGEST_INTEGER: Final = 4300  # digits, past which Python refuses to read one

_EMPTY: Final = re.compile(rb"[\[{]\s*[\]}]")
_KINDS: Final[dict[int, type]] = {
    **dict(zip(b'{["tfn', (dict, list, str, bool, bool, type(None)), strict=True)),
    **dict.fromkeys(b"-0123456789", float),
}

scan: Final = msgspec.json.Decoder(Raw).decode
_members: Final = msgspec.json.Decoder(dict[str, Raw]).decode
_elements: Final = msgspec.json.Decoder(list[Raw]).decode
_scalar: Final = msgspec.json.Decoder(str | int | bool | None).decode
_decode: Final = msgspec.json.Decoder().decode
_decode_exact: Final = msgspec.json.Decoder(float_hook=Raw).decode
_encode: Final = msgspec.json.Encoder().encode
_encode_into: Final = msgspec.json.Encoder().encode_into


def read(
    data: bytes, *, mend_halves: bool = False, decoder: Callable[[bytes], Any] = scan
) -> tuple[Any, Sequence[str]]:
    """Check a peer's JSON, and return it unopened, with what had to be changed in it.

    Raises ValueError if it is not JSON, or too deep or too wide. With `mend_halves`, half a
    surrogate pair becomes U+FFFD. A `decoder` can open the first levels in the same pass.
    """
    changes: Sequence[str] = ()
    try:
        try:
            if not data.isascii():
                data.decode()  # msgspec checks the encoding only of what it opens
            value = decoder(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            data, changes, has_halves = syntax.mend(data, mend_halves=mend_halves)
            # No Raw can hold half a pair, since msgspec could not open it again.
            value = _load(data, exact=True) if has_halves else decoder(data)
        if len(data) < 2 * MAX_DEPTH or not syntax.is_deeper(data, MAX_DEPTH):
            return value, changes
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        pass
    except MemoryError:  # what had been built is free again, so the other clients can go on
        raise ValueError(TOO_WIDE) from None
    raise ValueError(_TOO_DEEP)


def decode(data: bytes, *, exact: bool = False) -> Any:
    """The whole value in `data`. Raises ValueError if there is none, or it is too deep.

    A decimal becomes the nearest float, or None if there is none. With `exact`, it stays a `Raw`.
    """
    try:
        value = _load(data, exact=exact)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if syntax.is_deeper(data, MAX_DEPTH):
        raise ValueError(_TOO_DEEP)
    return value


def plain(value: Any, *, exact: bool = False) -> Any:
    """A copy that is opened all the way down, with decimals as `decode` gives them."""
    return _load(encode(value), exact=exact)


def _load(data: bytes, *, exact: bool) -> Any:
    """The standard library takes over for what msgspec refuses, such as NaN or 1e400."""
    decimal = Raw if exact else _finite
    try:
        try:
            return _decode_exact(data) if exact else _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return json.loads(
                data.decode("utf-8-sig", "replace"),
                strict=False,
                parse_float=decimal,
                parse_int=lambda text: (decimal if len(text) > _LONGEST_INTEGER else int)(text),
                parse_constant=_finite,
            )
    except MemoryError:
        raise ValueError(TOO_WIDE) from None


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def kind_of(value: Any) -> type:
    """The type that a value has, or would have if it were opened. Any raw number is a float."""
    return _KINDS[memoryview(value)[0]] if type(value) is Raw else type(value)


def is_empty(value: Any) -> bool:
    """What `not value` would say if it were opened. A Raw itself is always true."""
    value = as_scalar(value)
    return _EMPTY.match(value) is not None if type(value) is Raw else not value


def as_scalar(value: Any) -> Any:
    """Open a string, an integer, a boolean or null. Anything else is returned as it is."""
    if type(value) is Raw:
        try:
            return _scalar(value)
        except msgspec.ValidationError:
            pass
    return value


def as_number(value: Any) -> float | None:
    """The nearest number, which may be infinite; or None if `value` is something else."""
    value = as_scalar(value)
    if type(value) is Raw:
        return float(bytes(value)) if kind_of(value) is float else None
    return value if is_number(value) else None


def as_object(value: Any) -> Json:
    """The members of an object, with their scalars opened. For anything else, no members."""
    if isinstance(value, dict):
        return value
    if kind_of(value) is not dict:
        return {}
    return {name: as_scalar(member) for name, member in _members(value.copy()).items()}


def open_members(value: Any, names: Iterable[str] = ()) -> Json:
    """Like `as_object`, but only the scalars of these names are opened. A dict is changed."""
    members: Json
    if isinstance(value, dict):
        members = value
    elif kind_of(value) is dict:
        members = _members(value)
    else:
        return {}
    for name in members.keys() & names:
        members[name] = as_scalar(members[name])
    return members


def as_list(value: Any, most: int | None = None) -> list[Any]:
    """The elements of a list, which may be raw. For anything else, no elements.

    Those past `most`, which should be a small constant, are left out and take no memory.
    """
    if isinstance(value, list):
        return value[:most]
    if kind_of(value) is not list:
        return []
    if most is not None:
        return [one for one in msgspec.structs.astuple(_first(most)(value)) if one is not None]
    try:  # the usual content is one block, which this opens without a second pass over its text
        return [_members(memoryview(value)[1:-1])]
    except msgspec.DecodeError:
        return _elements(value)


@functools.cache
def _first(count: int) -> Callable[[Raw], msgspec.Struct]:
    fields = [(f"_{number}", Raw, None) for number in range(count)]
    return msgspec.json.Decoder(msgspec.defstruct("First", fields, array_like=True)).decode


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def check_writable(value: Any, depth: int = 0) -> None:
    """Raises TypeError unless JSON can hold all of it. `encode` would write `nan` as null."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise TypeError(f"cannot be written as JSON: the number {value}")
    elif depth > MAX_DEPTH:
        raise TypeError(f"cannot be written as JSON: {_TOO_DEEP}")
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            check_writable(member, depth + 1)
    elif not isinstance(value, str | int | bytes | Raw | None):
        check_writable(msgspec.to_builtins(value), depth + 1)


def encode(value: Any) -> bytes:
    """`value` as one line, without its line break. Raises TypeError if JSON cannot hold it."""
    try:
        try:
            data = _encode(value)
        except UnicodeEncodeError:
            data = _encode_halves(value)
    except (RecursionError, ValueError) as error:
        raise TypeError(f"cannot be written as JSON: {error}") from None
    # Only a Raw can bring a line break, and only between its tokens.
    return data.translate(None, b"\r\n") if 10 in data or 13 in data else data


def encode_line(value: Any) -> bytes | bytearray:
    """With its line break, which is added without a copy."""
    try:
        _encode_into(value, line := bytearray())
    except (RecursionError, ValueError):
        return encode(value) + b"\n"
    if 10 in line or 13 in line:
        line = line.translate(None, b"\r\n")
    line.append(10)
    return line


def _encode_halves(value: Any) -> bytes:
    """Write half a surrogate pair as an escape, which msgspec will not do."""
    if isinstance(value, dict):
        pairs = (b"%b:%b" % (_encode_halves(str(k)), _encode_halves(v)) for k, v in value.items())
        return b"{%b}" % b",".join(pairs)
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join(map(_encode_halves, value))
    return json.dumps(value).encode() if isinstance(value, str) else _encode(value)


def as_text(value: Any) -> str:
    return encode(value).decode()
