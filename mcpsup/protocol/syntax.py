"""Checking and mending JSON as bytes, so that a wide message need not be opened for either."""

import itertools
import re
from typing import Final

_CHUNK: Final = 64 * 1024

_HIGH: Final = rb"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW: Final = rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_FLAW: Final = re.compile(
    rb"(?P<half>%b(?!%b)|(?<!%b)%b)|(?P<constant>NaN|-?Infinity)|(?<!\\)[\x00-\x1f]"
    % (_HIGH, _LOW, _HIGH, _LOW)
)


def mend(data: bytes, *, mend_halves: bool) -> tuple[bytes, list[str], bool]:
    """Make JSON of what peers really write: NaN, bad UTF-8, a byte order mark, a tab in a string.

    Returns the bytes, the changes that lost something, and whether half a surrogate pair is left.
    """
    changes: dict[str, None] = {}
    try:
        data = data.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        data = data.decode("utf-8-sig", "replace").encode()
        changes["bytes that are not UTF-8 became U+FFFD"] = None
    # In this copy, of the same length, every quote delimits a string.
    masked = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    mended, done, quotes, has_halves = bytearray(), 0, 0, False
    for flaw in _FLAW.finditer(masked):
        quotes += masked.count(b'"', done, flaw.start())
        text, in_string = flaw[0], quotes % 2
        if flaw.lastgroup == "constant" and not in_string:
            text, changes["NaN or Infinity became null"] = b"null", None
        elif flaw.lastgroup == "half" and mend_halves:
            text, changes["half a surrogate pair became U+FFFD"] = rb"\ufffd", None
        elif flaw.lastgroup == "half":
            has_halves = True
        elif flaw.lastgroup is None and in_string:
            text = rb"\u%04x" % text[0]
        mended += memoryview(data)[done : flaw.start()]
        mended += text
        done = flaw.end()
    return b"".join((mended, memoryview(data)[done:])), list(changes), has_halves


def _all_but(kept: bytes) -> bytes:
    return bytes(set(range(256)) - set(kept))


# A quote becomes "n", and the other characters that can follow a backslash become "a". Python's
# own decoder of escapes then removes each escaped quote, in one pass that is much faster than a
# search for them.
_TO_LETTERS: Final = bytes.maketrans(b'"/bfnrtu', b"naaaaaaa"), _all_but(b'[]{}\\"/bfnrtu')
# An opening bracket becomes 1, and a closing one -1.
_TO_STEPS: Final = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"), _all_but(b"[]{}n")


def is_deeper(data: bytes, limit: int) -> bool:
    """Whether valid JSON nests more than `limit` lists and objects."""
    if _count(data, b"[", limit) + _count(data, b"{", limit) <= limit:
        return False
    letters = data.translate(*_TO_LETTERS)
    if b"\\" in letters:
        letters = letters.decode("unicode_escape").encode()
    outline = letters.translate(*_TO_STEPS)
    depth = in_string = 0
    for start in range(0, len(outline), _CHUNK):
        pieces = outline[start : start + _CHUNK].replace(b"nn", b"").split(b"n")
        steps = memoryview(b"".join(pieces[in_string::2])).cast("b")
        depths = list(itertools.accumulate(steps, initial=depth))
        if max(depths) > limit:
            return True
        depth, in_string = depths[-1], (in_string + len(pieces) - 1) % 2
    return False


def _count(data: bytes, byte: bytes, enough: int) -> int:
    """Count no further than past `enough`. Over long text, `find` is far faster than `count`."""
    found = position = 0
    while found <= enough and (position := data.find(byte, position) + 1):
        found += 1
    return found
