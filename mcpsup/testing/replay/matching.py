"""Finding what was recorded for a request, at a cost that does not grow with the recording.

A request is looked up by its canonical JSON. A recorded string with a masked secret in it stands
for any string that has the same text around the secret. Such requests are found by masking the
new request in the same places, and then looking that up.
"""

import decimal
from collections.abc import Iterator
from typing import Any, Final, Generic, TypeVar

from msgspec import Raw, Struct

from mcpsup.auth.masking import MASK
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, kind_of
from mcpsup.text import whole_characters

T = TypeVar("T")

KeyPath = tuple[str | int, ...]

# They say how a request is to be run, and not what it asks for.
_IGNORED: Final = ("_meta", "task", "inputResponses", "requestState")
_EXACT: Final = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_LONGEST_INTEGER: Final = 400  # digits, which is more than any float has


class _Places(Struct, frozen=True):
    """Where a recorded request has masks."""

    objects: tuple[tuple[KeyPath, tuple[str, ...]], ...]  # with a mask in a key, and all their keys
    strings: tuple[tuple[KeyPath, int, int], ...]  # with the lengths before and after their masks


def subject(method: str, params: Json) -> Json:
    """What two requests must share to be the same call, in canonical form."""
    kept = canonical({name: value for name, value in params.items() if name not in _IGNORED})
    if kept.get("arguments") in (None, {}):
        kept.pop("arguments", None)
    return {"method": method, "params": kept}


def canonical(value: Any) -> Any:
    """A plain copy with sorted keys, and one spelling for each number."""
    return _sorted(codec.plain(value, exact=True))


def key(value: Any) -> bytes:
    return codec.encode(value)


def request_of(text: bytes) -> Json:
    """The canonical request that has this key."""
    request: Json = codec.decode(text, exact=True)
    return request


def walk(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """It, and then each value in it, with their paths."""
    yield path, value
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(member, (*path, step))


def fits(recorded: Any, given: Any) -> bool:
    """Whether two values are the same, or the recorded one is a string whose masks allow that."""
    if recorded == MASK:
        return True
    if not (isinstance(recorded, str) and isinstance(given, str) and MASK in recorded):
        return key(recorded) == key(given)
    first, *middle, last = recorded.split(MASK)
    place = len(first)
    for piece in middle:
        if (place := given.find(piece, place)) < 0:
            return False
        place += len(piece)
    return given.startswith(first) and given.endswith(last) and place <= len(given) - len(last)


class Entry(Struct, Generic[T], eq=False):
    """All that was recorded for one request."""

    key: bytes  # of the request, which takes a fraction of its memory
    values: list[T]

    @property
    def request(self) -> Json:
        return request_of(self.key)


class Index(Generic[T]):
    """Values by their requests, which are in canonical form."""

    def __init__(self) -> None:
        self.entries: dict[bytes, Entry[T]] = {}
        self._places: dict[bytes, dict[_Places, None]] = {}  # by method and name
        self._masked: dict[tuple[_Places, bytes], list[Entry[T]]] = {}

    def add(self, text: bytes, value: T) -> None:
        """`text` is the request's `key`."""
        if (entry := self.entries.get(text)) is not None:
            entry.values.append(value)
            return
        entry = self.entries[text] = Entry(text, [value])
        if MASK.encode() in text:
            places = _places_of(request := entry.request)
            self._places.setdefault(_group(request), {})[places] = None
            self._masked.setdefault((places, key(_mask(request, places))), []).append(entry)

    def find(self, request: Json) -> Entry[T] | None:
        """Of several that fit, the one with the least masked."""
        if entry := self.entries.get(key(request)):
            return entry
        found = [
            entry
            for places in self._places.get(_group(request), ())
            if (masked := _mask(request, places)) is not None
            for entry in self._masked.get((places, key(masked)), ())
            if _fits_between_masks(entry.request, request, places)
        ]
        return max(found, key=lambda one: len(one.key.replace(MASK.encode(), b"")), default=None)


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {whole_characters(name): _sorted(value[name]) for name in sorted(value)}
    if isinstance(value, list):
        return [_sorted(member) for member in value]
    if isinstance(value, str):
        return whole_characters(value)
    return _number(value) if type(value) is Raw else value


def _number(written: Raw) -> int | Raw:
    """JavaScript writes 1.0 as 1."""
    try:
        number = _EXACT.normalize(decimal.Decimal(bytes(written).decode()))
    except ArithmeticError:
        return written
    if number.adjusted() < _LONGEST_INTEGER and number == _EXACT.to_integral_value(number):
        return int(number)
    return Raw(str(number).encode())


def _group(request: Json) -> bytes:
    return key([request["method"], request["params"].get("name")])


def _places_of(request: Json) -> _Places:
    objects, strings = [], []
    for path, value in walk(request):
        if isinstance(value, dict) and any(MASK in name for name in value):
            objects.append((path, tuple(value)))
        elif isinstance(value, str) and MASK in value:
            strings.append((path, value.index(MASK), len(value) - value.rindex(MASK) - len(MASK)))
    return _Places(tuple(objects), tuple(strings))


def _at(value: Any, path: KeyPath) -> Any:
    """Raises LookupError."""
    for step in path:
        if kind_of(value) is not (dict if isinstance(step, str) else list):
            raise KeyError(step)
        value = value[step]
    return value


def _with_masked_keys(request: Json, places: _Places) -> Json:
    """A copy whose keys are the recorded ones that they fit. Raises LookupError if they do not."""
    masked: Json = codec.plain(request, exact=True)
    for path, names in places.objects:
        if not isinstance(members := _at(masked, path), dict) or len(members) != len(names):
            raise KeyError(path)
        others = [name for name in members if name not in names]
        # The key that is nothing but a mask takes what is left.
        for name in sorted((one for one in names if one not in members), key=len, reverse=True):
            if (other := next((one for one in others if fits(name, one)), None)) is None:
                raise KeyError(name)
            others.remove(other)
            members[name] = members.pop(other)
        for name in names:  # into their order
            members[name] = members.pop(name)
    return masked


def _mask(request: Json, places: _Places) -> Json | None:
    """A copy with one mask in each of these places, or None if it has no such places."""
    try:
        masked = _with_masked_keys(request, places)
        for path, before, after in places.strings:
            text = _at(masked, path)
            if not (before or after):
                text = MASK  # which may stand for a number too
            elif isinstance(text, str) and len(text) >= before + after:
                text = text[:before] + MASK + text[len(text) - after :]
            else:
                return None
            _at(masked, path[:-1])[path[-1]] = text
    except LookupError:
        return None
    return masked


def _fits_between_masks(recorded: Json, request: Json, places: _Places) -> bool:
    given = _with_masked_keys(request, places)
    return all(fits(_at(recorded, path), _at(given, path)) for path, _, _ in places.strings)
