"""Finding the recorded request that is nearest to one that was not recorded, and how it differs."""

import bisect
import difflib
import itertools
from collections.abc import Iterable
from typing import Any, Final

from mcpsup.auth.masking import MASK, Masker
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.testing.replay.matching import KeyPath, fits, key, walk
from mcpsup.text import printable, shorten
from mcpsup.transports.redaction import is_secret_name

# So that a search costs the same in any recording, only some requests are compared: those that
# share a value with the new one, and its neighbours in sorted order.
_SHARING: Final = 5  # for each value
_NEIGHBOURS: Final = 20  # on each side
_VALUES: Final = 40  # of one request, by which it is found and scored
_DIFFERENCES: Final = 5  # that are named
_WIDTH: Final = 80  # of a value

_ABSENT: Final = object()
_Difference = tuple[KeyPath, Any, Any]  # with the recorded value, and the given one


class Nearest:
    """Searches the recorded requests, which are in canonical form."""

    def __init__(self, requests: Iterable[Json]) -> None:
        self._requests = sorted(requests, key=_order)
        self._sharing: dict[int, list[int]] = {}
        for number, request in enumerate(self._requests):
            for value in _values(request):
                if len(sharing := self._sharing.setdefault(value, [])) < _SHARING:
                    sharing.append(number)

    def find(self, request: Json) -> Json | None:
        place = bisect.bisect(self._requests, _order(request), key=_order)
        numbers = {number for one in _values(request) for number in self._sharing.get(one, ())}
        numbers.update(range(len(self._requests))[max(0, place - _NEIGHBOURS) :][: 2 * _NEIGHBOURS])
        candidates = (self._requests[number] for number in sorted(numbers))
        return min(candidates, key=lambda one: _distance(one, request), default=None)


def describe(request: Json) -> str:
    """Its method, and the name or URI that it is about."""
    name = _name(request)
    return printable(shorten(request["method"], _WIDTH)) + (f" {_shown(name)}" if name else "")


def describe_arguments(request: Json) -> str:
    params = {name: one for name, one in request["params"].items() if name not in ("name", "uri")}
    shown = params["arguments"] if params.keys() == {"arguments"} else params
    return f" with {_shown(shown, 3 * _WIDTH)}" if shown else ""


def differences(recorded: Json, given: Json) -> str:
    """In words, which do not show a value that may be a secret."""
    found = list(itertools.islice(_compare(recorded, given), _DIFFERENCES + 1))
    said = [_in_words(*one) for one in found[:_DIFFERENCES]]
    return "; ".join(said + ["and more"] * (len(found) > _DIFFERENCES))


def _name(request: Json) -> Any:
    return request["params"].get("name", request["params"].get("uri"))


def _order(request: Json) -> bytes:
    return key([request["method"], _name(request), request])[: 50 * _WIDTH]


def _values(request: Json) -> list[int]:
    about = key([request["method"], request["params"].get("name")])
    scalars = (pair for pair in walk(request) if not isinstance(pair[1], dict | list))
    first = itertools.islice(scalars, _VALUES)
    return [hash((about, path, key(value))) for path, value in first]


def _distance(recorded: Json, given: Json) -> tuple[bool, bool, int, float]:
    found = list(itertools.islice(_compare(recorded, given), _VALUES))
    return (
        recorded["method"] != given["method"],
        _name(recorded) != _name(given),
        len(found),
        -sum(_likeness(old, new) for _, old, new in found[:_DIFFERENCES]),
    )


def _likeness(old: Any, new: Any) -> float:
    if old is _ABSENT or new is _ABSENT:
        return 0
    return difflib.SequenceMatcher(None, key(old)[-_WIDTH:], key(new)[-_WIDTH:]).ratio()


def _compare(old: Any, new: Any, path: KeyPath = ()) -> Iterable[_Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        # The name first, and no arguments are the same as empty ones.
        for name in sorted(old.keys() | new.keys(), key=lambda one: (one != "name", one)):
            none = {} if (*path, name) == ("params", "arguments") else _ABSENT
            yield from _compare(old.get(name, none), new.get(name, none), (*path, name))
    elif isinstance(old, list) and isinstance(new, list):
        for number, pair in enumerate(itertools.zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _compare(*pair, (*path, number))
    elif old is _ABSENT or new is _ABSENT or not fits(old, new):
        yield path, old, new


def _in_words(path: KeyPath, old: Any, new: Any) -> str:
    steps = "".join(f"[{one}]" if isinstance(one, int) else f".{one}" for one in path)
    name = printable(shorten(steps.removeprefix(".params").removeprefix("."), _WIDTH))
    if new is _ABSENT:
        return f"{name} is missing, and was {_shown(old)}"
    if old is _ABSENT:
        is_hidden = isinstance(new, dict | list) or is_secret_name(str(path[-1]))
        return f"{name} is new" if is_hidden else f"{name} is new, as {_shown(new)}"
    if MASK.encode() in key(old):
        return f"{name} does not fit {_shown(old)}"
    if isinstance(old, str) and isinstance(new, str) and max(len(old), len(new)) > _WIDTH:
        same = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, old, new)))
        start = max(0, same - _WIDTH // 4)
        old, new = ("…" * bool(start) + one[start:] for one in (old, new))
    return f"{name} is {_shown(new)}, and was {_shown(old)}"


def _shown(value: Any, width: int = _WIDTH) -> str:
    return printable(shorten(Masker(())(codec.as_text(value)[: 10 * width]), width))
