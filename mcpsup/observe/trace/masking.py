"""Masking known secrets in a JSON text, so that it stays JSON and all else keeps its bytes.

The text is first searched as it is, which finds nothing in most. Only a string or number that a
find touches is then decoded, masked and encoded again.

A message may have any size, so the functions are generators that yield after each slice of work.
"""

import bisect
import functools
import json
import re
from collections.abc import Collection, Container, Generator, Sequence
from typing import Final, TypeVar

from mcpsup.auth.masking import MASK, Masker, Span, with_masks
from mcpsup.protocol import codec, revisions

T = TypeVar("T")
Work = Generator[None, None, T]

SLICE: Final = 16 * 1024  # characters
_TOKENS_IN_A_SLICE: Final = 1000
_MOST_ESCAPED: Final = 12  # characters that stand for one
_BY_CHANCE: Final = 8  # a secret shorter than this turns up in images and in long numbers
_ENVELOPE: Final = 100  # characters, within which a message has its id and its method

_TOKEN: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*+')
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
    pieces, done = [], 0
    known = method.end() if (method := _METHOD.match(text, 0, _ENVELOPE)) else 0
    for number, token in enumerate(_TOKEN.finditer(text, known), 1):
        start, end = token.span()
        if start >= ends[-1]:
            break
        is_touched = bisect.bisect_left(starts, end) > bisect.bisect_right(ends, start)
        if is_touched and not text.endswith(_ID_KEYS, 0, start):
            mask = _mask_string if text[start] == '"' else _mask_number
            if (masked := (yield from mask(token[0], secrets))) is not None:
                pieces += [text[done:start], codec.as_text(masked)]
                done = end
        if number % _TOKENS_IN_A_SLICE == 0:
            yield
    return "".join([*pieces, text[done:]])


def mask_text(text: str, secrets: Sequence[Secrets]) -> Work[str]:
    return with_masks(text, (yield from _find(text, secrets)))


def _find(text: str, secrets: Sequence[Secrets]) -> Work[list[Span]]:
    spans = []
    for one in secrets:
        spans += yield from one.find(text)
    return spans


def _mask_string(token: str, secrets: Sequence[Secrets]) -> Work[str | None]:
    text = json.loads(token, strict=False)
    if text in _PROTOCOL_WORDS or _PROTOCOL_KEY.fullmatch(text):
        return None
    spans = yield from _find(text, [one for one in secrets if text not in one.spared])
    return with_masks(text, spans) if spans else None


def _mask_number(token: str, secrets: Sequence[Secrets]) -> Work[str | None]:
    spans = yield from _find(token, secrets)
    is_secret = any(end - start >= min(len(token), _BY_CHANCE) for start, end in spans)
    return MASK if is_secret else None


def _is_by_chance(text: str, span: Span) -> bool:
    start, end = span
    return end - start < _BY_CHANCE and any(
        _BASE64.fullmatch(text, first, last)
        for first, last in ((start, start + 256), (max(0, end - 256), end))
    )
