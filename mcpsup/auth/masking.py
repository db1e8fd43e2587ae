"""Finding known secrets in text, however they were escaped, encoded or cut, and masking them.

Every language escapes a slightly different set of characters, and one escaping is often applied
on top of another. So the possible spellings are not listed. The text is decoded one layer at a
time and searched after each, and what is found is traced back to its place in the original. Text
with nothing to decode, which is most, is searched once.
"""

import base64
import functools
import re
import string
from collections.abc import Iterable, Iterator
from typing import Final

MASK: Final = "[redacted]"

Span = tuple[int, int]

_LAYERS: Final = 4
_SHORTEST: Final = 4  # less than this is in too much innocent text
_LONG_PART: Final = 12  # this much of a secret's start or end is masked wherever it stands
_SHORTEST_BASE64: Final = 8
_LONG_TOKEN: Final = 32  # one this long may be wrapped over three lines
_BLOCK: Final = 8  # twice this much of its middle is masked

_INVISIBLE: Final = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0), 0x200B, 0x2028, 0x2029]))
# Each branch begins with a plain character, which lets `re` skip to the next such one.
_ESCAPE: Final = re.compile(
    r"""(\x1b\[[0-?]{0,64}[@-~]"""  # a colour
    r"""|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"""  # a surrogate pair
    r"""|\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|u\{[0-9a-fA-F]{1,5}\})"""
    r"""|\\[bfnrtv -/:-@\[-`{-~]|%[0-9a-fA-F]{2}"""
    r"""|&(?:amp|lt|gt|quot|apos|#[0-9]{2,5}|#[xX][0-9a-fA-F]{2,4});"""
    r"""|'"'"'|'\\''"""  # a quote, as shells quote it
    f"|{'|'.join(_INVISIBLE)})"
)
# Those that fill a text of JSON, in the order in which they are to be taken out.
_COMMON: Final = {"\\\\": "\\", '\\"': '"', "\\n": "\n", "\\t": "\t", "\n": "", "\t": ""}
_MARKS: Final = "\xa4\xa6\xa8\xac\xaf\xb8"  # rare, one byte each, and part of no escape
_CONTROLS: Final = dict(zip("bfnrtv", "\b\f\n\r\t\v", strict=True))
# A cut may fall within an escape, and leave a piece of it before the dots.
_CUT_AFTER: Final = re.compile(r"(?:[\\%][0-9a-fA-Fxu]{0,4})? ?(?:\.\.\.|…)")
_BASE64: Final = string.ascii_letters + string.digits + "+/_-"
_TOKEN: Final = re.compile(r"[\w+=.~-][\w+/=.~-]{15,}", re.ASCII)
_REST_OF_BASE64: Final = re.compile(r"[\w+/-]*={0,2}", re.ASCII)
# What is a credential by its place, also if we were never told it.
_CREDENTIAL: Final = re.compile(
    r"://([^/\s:@]{0,100}:(?!\d+/)[^\s@]{1,500})@|Bearer (\S{8,})"
    r"|(?i:authorization\W{1,6}basic) ([\w+/]{8,}=*)"
    r"|=(?i:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))([^\s&]{4,})"
)


class Masker:
    """Replaces secrets in text with MASK, and leaves all else as it was.

    A secret is also masked where only its start or its end is left, or a token's middle. A
    `possible` secret may well be a setting, such as an address, so it is masked only when whole.
    """

    def __init__(
        self,
        secrets: Iterable[str],
        possible: Iterable[str] = (),
        *,
        shortest: int = _SHORTEST,
        only_known: bool = False,
    ) -> None:
        """With `only_known`, what merely stands where a credential would is left alone."""
        self._only_known = only_known
        certain, possible = set(filter(None, secrets)), set(possible)
        self._in_part = _spellings(certain, shortest)
        self._whole = self._in_part | _spellings(possible, shortest)
        self._in_base64 = {core for secret in certain | possible for core in _base64_cores(secret)}
        self._blocks = {
            token[start : start + _BLOCK]: (token, start)
            for token in certain
            if len(token) >= _LONG_TOKEN and _TOKEN.fullmatch(token)
            for start in range(0, len(token) - _BLOCK + 1, _BLOCK)
        }

    def __call__(self, text: str) -> str:
        return with_masks(text, self._spans(text, _LAYERS, {}))

    def spans(self, text: str, decoded: dict[str, str]) -> list[Span]:
        """Where the secrets are, in a text that may have one more layer of escapes, as JSON has.

        Maskers that search the same text can share `decoded`, and so decode each layer once.
        """
        return self._spans(text, _LAYERS + 1, decoded)

    def _spans(self, text: str, layers: int, decoded: dict[str, str]) -> list[Span]:
        by_place = () if self._only_known else _CREDENTIAL.finditer(text)
        spans = [found.span(found.lastindex or 0) for found in by_place]
        spans += [*self._find_spellings(text.replace("+", " ")), *self._find_base64(text)]
        spans += self._find_middles(text) if any(one in text for one in self._blocks) else ()
        if layers and text not in decoded:
            decoded[text] = _decode(text)
        if layers and decoded[text] != text:
            spans += _trace_back(text, self._spans(decoded[text], layers - 1, decoded))
        return spans

    def _find_spellings(self, text: str) -> Iterator[Span]:
        for secret in self._whole:
            for start in _places(text, secret):
                if not _is_part_of_a_word(text, start, secret):
                    yield start, start + len(secret)
        least = _SHORTEST if "..." in text or "…" in text else _LONG_PART
        for secret in self._in_part:
            if len(secret) > least:
                yield from _find_parts(text, secret, least)

    def _find_middles(self, text: str) -> Iterator[Span]:
        """A logger may wrap a long token, and put other text between its lines."""
        for run in _TOKEN.finditer(text):
            place = done = run.start()
            while place <= run.end() - _BLOCK:
                token, offset = self._blocks.get(text[place : place + _BLOCK], ("", 0))
                if not token:
                    place += 1
                    continue
                before = text[max(done - 1, place - offset, 0) : place]
                start = place - _common(before[::-1], token[:offset][::-1])
                done = place = place + _common(text[place : place + len(token)], token[offset:])
                if done - start >= 2 * _BLOCK:
                    yield start, done

    def _find_base64(self, text: str) -> Iterator[Span]:
        """The whole run of base64 around a secret, since its edges hold some of the secret too."""
        for core in self._in_base64:
            end = 0
            while (start := text.find(core, end)) >= 0:
                first = end + len(text[end:start].rstrip(_BASE64))
                rest = _REST_OF_BASE64.match(text, start)
                end = rest.end() if rest else len(text)
                yield first, end


def with_masks(text: str, spans: Iterable[Span]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def _spellings(secrets: Iterable[str], shortest: int) -> set[str]:
    """What each secret can look like in a text that is being decoded. A space stands for `+`."""
    spellings = set()
    # Line by line too, as a server's output is seen.
    for line in {line.strip() for one in secrets for line in (one, *one.splitlines())}:
        # Escaped bytes, such as %C3%A9, are decoded to one character each.
        for spelling in {line, _utf8(line).decode("latin-1")}:
            spellings.add(spelling)
            for _ in range(_LAYERS):  # what looks like an escape in a secret is decoded as well
                spellings.add(spelling := _decode(spelling))
    return {one.replace("+", " ") for one in spellings if len(one) >= shortest}


def _base64_cores(secret: str) -> Iterator[str]:
    """The characters that stand for the secret alone, at each of its three possible offsets."""
    data = _utf8(secret)
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        core = encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(core) >= _SHORTEST_BASE64:
            yield from (core, core.replace("+", "-").replace("/", "_"))


def _utf8(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # as the server was given it
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _places(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + len(part))


def _is_part_of_a_word(text: str, start: int, secret: str) -> bool:
    """Whether a weak secret, such as `scope`, is there by chance, as in `invalid_scope`."""
    is_weak = len(secret) < _SHORTEST or (len(secret) < 8 and secret.isalpha() and secret.islower())
    end = start + len(secret)
    return is_weak and re.search(r"\w", text[start - 1 : start] + text[end : end + 1]) is not None


def _find_parts(text: str, secret: str, least: int) -> Iterator[Span]:
    """The starts and ends of a secret that are long, or that stand beside the dots of a cut."""
    end = 0
    while (start := text.find(secret[:least], end)) >= 0:
        end = start + _common(text[start : start + len(secret)], secret)
        if end - start >= _LONG_PART or _CUT_AFTER.match(text, end):
            yield start, end
    start = len(text)
    while (last := text.rfind(secret[-least:], 0, start)) >= 0:
        end = last + least
        start = end - _common(text[max(0, end - len(secret)) : end][::-1], secret[::-1])
        if end - start >= _LONG_PART or text.endswith(("...", "…"), 0, start):
            yield start, end


def _common(one: str, other: str) -> int:
    """How many characters the two have in common at their start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _decode(text: str) -> str:
    """One layer of escapes undone, and colour codes and control characters taken out."""
    if (quickly := _decode_common(text)) is not None:
        return quickly
    pieces = _ESCAPE.split(text)
    pieces[1::2] = map(_meaning, pieces[1::2])
    return "".join(pieces)


def _decode_common(text: str) -> str | None:
    """The same, several times as fast, unless the text has other escapes too."""
    if not text.isascii() and any(mark in text for mark in _MARKS):
        return None
    for escape, mark in zip(_COMMON, _MARKS, strict=True):
        text = text.replace(escape, mark)
    if _ESCAPE.search(text):
        return None
    for meaning, mark in zip(_COMMON.values(), _MARKS, strict=True):
        text = text.replace(mark, meaning)
    return text


@functools.lru_cache(maxsize=4096)
def _meaning(escape: str) -> str:
    match escape[0], len(escape):
        case "%", _:
            return chr(int(escape[1:], 16))
        case "\\", 2:
            return _CONTROLS.get(escape[1], escape[1])
        case "\\", 12:
            return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be")
        case "\\", _:
            return chr(int(escape[2:].strip("{}"), 16))
        case "&", _:
            import html  # its table of names takes half a megabyte

            return html.unescape(escape)
        case "'", _:
            return "'"
    return ""


def _trace_back(text: str, spans: list[Span]) -> list[Span]:
    """From spans in `_decode(text)` to the same in `text`."""
    if not spans:
        return []
    starts: list[int] = []
    ends: dict[int, int] = {}  # of the escapes, by their starts
    done = 0
    for found in _ESCAPE.finditer(text):
        starts += [*range(done, found.start()), *[found.start()] * len(_meaning(found[0]))]
        done = ends[found.start()] = found.end()
    starts += range(done, len(text))
    return [(starts[start], ends.get(starts[end - 1], starts[end - 1] + 1)) for start, end in spans]
