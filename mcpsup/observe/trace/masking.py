"""Masking known secrets in a JSON text, so that it stays JSON and all else keeps its bytes.

The text is first searched as it is, which finds nothing in most. Only a string or number that a
find touches is then decoded, masked and encoded again.

A message may have any size, so the functions are generators that yield after each slice of work.
"""

import bisect
import functools
import json
import re
from collections.abc import Callable, Collection, Container, Generator, Iterator, Sequence
from typing import Final, TypeVar

from mcpsup.auth.masking import MASK, Masker, Span, with_masks
from mcpsup.protocol import codec, revisions

T = TypeVar("T")
Work = Generator[None, None, T]

SLICE: Final = 16 * 1024  # characters
_MOST_ESCAPED: Final = 12  # characters that stand for one
_BY_CHANCE: Final = 8  # a secret shorter than this turns up in images and in long numbers
_ENVELOPE: Final = 100  # characters, within which a message has its id and its method

# Up to 16 KiB of a string, which ends neither within an escape nor within a surrogate pair.
_PART: Final = re.compile(
    r'(?:[^"\\]{1,64}+|\\u[dD][89abAB]..\\u....|\\u....|\\.){0,256}+', re.DOTALL
)
_TOKEN: Final = re.compile(rf'"({_PART.pattern})|-?\d[\d.eE+-]*+', re.DOTALL)
_BASE64: Final = re.compile(r"[A-Za-z0-9+/]{256}")
_METHOD: Final = re.compile(r'\{"jsonrpc":"2.0",(?:"id":[^,]+,)?"method":"[a-zA-Z/_]+"')
_ID_KEYS: Final = ('"jsonrpc":"2.0","id":', '"progressToken":', '"requestId":', 'error":{"code":')
# A password such as "text" must not take a message apart, and these words give none away.
_PROTOCOL_TEXT: Final = """2.0 jsonrpc id method params result error code message data _meta name
    arguments uri content contents type text image audio blob resource resource_link mimeType
    isError structuredContent resultType complete messages role user assistant tools prompts
    resources resourceTemplates uriTemplate inputSchema outputSchema object string number integer
    boolean array properties required description title annotations capabilities protocolVersion
    serverInfo clientInfo version instructions logging progress progressToken total level"""
_PROTOCOL_WORDS: Final = frozenset([*_PROTOCOL_TEXT.split(), *revisions.SUPPORTED])
_PROTOCOL_KEY: Final = re.compile(r"io\.modelcontextprotocol/[a-zA-Z]+")


class Secrets:
    """Values to mask, other than in the strings that are `spared`.

    What a value can look like is worked out on first use, which is not on a call's path.
    """

    def __init__(
        self,
        certain: Collection[str],
        possible: Collection[str] = (),
        *,
        spared: Container[str] = (),
        masks_short: bool = False,
    ) -> None:
        self.spared = spared
        self._certain = certain
        self._possible = possible
        self._options = {"shortest": 1} if masks_short else {}

    def __bool__(self) -> bool:
        return bool(self._certain or self._possible)

    @functools.cached_property
    def reach(self) -> int:
        """The most characters that one of them can take up in a text."""
        return _MOST_ESCAPED * max(map(len, [*self._certain, *self._possible]), default=0)

    @functools.cached_property
    def _masker(self) -> Masker:
        return Masker(self._certain, self._possible, only_known=True, **self._options)

    def find(self, text: str) -> Work[list[Span]]:
        spans, step = [], max(SLICE, 2 * self.reach)
        for offset in range(0, len(text), step):
            found = self._masker.spans(text[offset : offset + step + self.reach])
            spans += [(offset + start, offset + end) for start, end in found]
            yield
        return [span for span in spans if not _is_by_chance(text, span)]


def mask_json(text: str, secrets: Sequence[Secrets]) -> Work[str]:
    """A number that is a secret becomes a string."""
    spans = yield from _find(text, secrets)
    if not spans:
        return text
    starts, ends = sorted(start for start, _ in spans), sorted(end for _, end in spans)

    def is_touched(start: int, end: int) -> bool:
        return bisect.bisect_left(starts, end) > bisect.bisect_right(ends, start)

    pieces, done, paused = [], 0, 0
    first = method.end() if (method := _METHOD.match(text, 0, _ENVELOPE)) else 0
    for start, end, is_number in _scalars(text, first, lambda at: is_touched(at, at)):
        if start >= ends[-1]:
            break
        if is_touched(start, end) and not (is_number and text.endswith(_ID_KEYS, 0, start)):
            mask = _mask_number if is_number else _mask_string
            pieces += [text[done:start], (yield from mask(text[start:end], secrets))]
            done = end
        if end - paused > SLICE // 4:
            paused = end
            yield
    return "".join([*pieces, text[done:]])


def _scalars(
    text: str, position: int, is_in_secret: Callable[[int], bool]
) -> Iterator[tuple[int, int, bool]]:
    """Where each number is, and what each string has between its quotes: a long one in parts."""
    while found := _TOKEN.search(text, position):
        if found[1] is None:
            yield found.start(), (position := found.end()), True
            continue
        start, end = found.span(1)
        while text[end] != '"':
            if not is_in_secret(end):
                yield start, end, False
                start = end
            part = _PART.match(text, end)
            assert part is not None and part.end() > end
            end = part.end()
        yield start, end, False
        position = end + 1


def mask_text(text: str, secrets: Sequence[Secrets]) -> Work[str]:
    return with_masks(text, (yield from _find(text, secrets)))


def _find(text: str, secrets: Sequence[Secrets]) -> Work[list[Span]]:
    spans = []
    for one in secrets:
        spans += yield from one.find(text)
    return spans


def _mask_string(escaped: str, secrets: Sequence[Secrets]) -> Work[str]:
    text = json.loads(f'"{escaped}"', strict=False)
    if text in _PROTOCOL_WORDS or _PROTOCOL_KEY.fullmatch(text):
        return escaped
    spans = yield from _find(text, [one for one in secrets if text not in one.spared])
    return codec.as_text(with_masks(text, spans))[1:-1] if spans else escaped


def _mask_number(digits: str, secrets: Sequence[Secrets]) -> Work[str]:
    spans = yield from _find(digits, secrets)
    is_secret = any(end - start >= min(len(digits), _BY_CHANCE) for start, end in spans)
    return f'"{MASK}"' if is_secret else digits


def _is_by_chance(text: str, span: Span) -> bool:
    start, end = span
    return end - start < _BY_CHANCE and any(
        _BASE64.fullmatch(text, first, last)
        for first, last in ((start, start + 256), (max(0, end - 256), end))
    )
