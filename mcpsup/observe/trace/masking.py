"""Masking known secrets in a JSON text, so that it stays JSON and all else keeps its bytes.

The text is first searched as it is, which finds nothing in most. Only a string or number that a
find touches is then decoded, masked and encoded again.

A message may have any size, so the functions are generators that yield after each slice of work,
and none copies a whole message.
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
Pieces = list[bytes | memoryview]  # of one text

SLICE: Final = 16 * 1024  # bytes
_MOST_ESCAPED: Final = 12  # characters that stand for one
_BY_CHANCE: Final = 8  # a secret shorter than this turns up in images and in long numbers
_ENVELOPE: Final = 100  # characters, within which a message has its id and its method

# About 16 KiB of a string, which ends within no character, escape or surrogate pair.
_PART: Final = re.compile(
    rb'(?:[^"\\]{1,64}+[\x80-\xbf]*+|\\u[dD][89abAB]..\\u....|\\u....|\\.){0,256}+', re.DOTALL
)
_TOKEN: Final = re.compile(rb'"(%b)|-?\d[\d.eE+-]*+' % _PART.pattern, re.DOTALL)
_BASE64: Final = re.compile(rb"[A-Za-z0-9+/]{256}")
_METHOD: Final = re.compile(rb'\{"jsonrpc":"2.0",(?:"id":[^,]+,)?"method":"[a-zA-Z/_]+"')
_ID_KEYS: Final = (
    b'"jsonrpc":"2.0","id":',
    b'"progressToken":',
    b'"requestId":',
    b'error":{"code":',
)
_WORDS: Final = re.compile(rb"[a-z_-]+")
# A password such as "text" must not take a message apart, and these words give none away.
_PROTOCOL_TEXT: Final = """2.0 jsonrpc id method params result error code message data _meta name
    arguments uri content contents type text image audio blob resource resource_link mimeType
    isError structuredContent resultType complete messages role user assistant tools prompts
    resources resourceTemplates uriTemplate inputSchema outputSchema object string number integer
    boolean array properties required description title annotations capabilities protocolVersion
    serverInfo clientInfo version instructions logging progress progressToken total level action
    accept decline cancel mode form url input_required inputRequests inputResponses requestState
    task taskId status working completed failed cancelled debug info notice warning critical alert
    emergency"""
_PROTOCOL_WORDS: Final = frozenset([*_PROTOCOL_TEXT.split(), *revisions.SUPPORTED])
_PROTOCOL_KEY: Final = re.compile(r"io\.modelcontextprotocol/[a-zA-Z]+")


class Secrets:
    """Values to mask.

    A replay finds a tool by its name. So in one of the `tool_names`, a value that is plain words,
    such as the password `postgres`, is not masked; nor is any, if they `are_arguments` of a call.

    What a value can look like is worked out on first use, which is not on a call's path.
    """

    def __init__(
        self,
        certain: Collection[str],
        possible: Collection[str] = (),
        *,
        tool_names: Container[str] = (),
        are_arguments: bool = False,
        masks_short: bool = False,
    ) -> None:
        self._tool_names = tool_names
        self._are_arguments = are_arguments
        self._certain = certain
        self._possible = possible
        self._options = {"shortest": 1} if masks_short else {}

    def __bool__(self) -> bool:
        return bool(self._certain or self._possible)

    @functools.cached_property
    def reach(self) -> int:
        """The most bytes that one of them can take up in a text."""
        return _MOST_ESCAPED * max(map(len, [*self._certain, *self._possible]), default=0)

    @functools.cached_property
    def masker(self) -> Masker:
        return Masker(self._certain, self._possible, only_known=True, **self._options)

    def spares(self, found: bytes, within: str) -> bool:
        is_harmless = self._are_arguments or _WORDS.fullmatch(found) is not None
        return is_harmless and within in self._tool_names


def reach(secrets: Sequence[Secrets]) -> int:
    return max((one.reach for one in secrets), default=0)


def find(data: bytes, secrets: Sequence[Secrets]) -> Work[list[Span]]:
    """Where the secrets are in a UTF-8 text."""
    spans, overlap = [], reach(secrets)
    step = max(SLICE, 2 * overlap)
    for offset in range(0, len(data) if secrets else 0, step):
        text = data[offset : offset + step + overlap].decode(errors="surrogateescape")
        decoded: dict[str, str] = {}
        found = {span for one in secrets for span in one.masker.spans(text, decoded)}
        spans += [one for one in _in_bytes(text, found, offset) if not _is_by_chance(data, one)]
        yield
    return spans


def mask_json(data: bytes, secrets: Sequence[Secrets]) -> Work[Pieces]:
    """A number that is a secret becomes a string."""
    spans = yield from find(data, secrets)
    if not spans:
        return [data]
    starts, ends = sorted(start for start, _ in spans), sorted(end for _, end in spans)

    def is_touched(start: int, end: int) -> bool:
        return bisect.bisect_left(starts, end) > bisect.bisect_right(ends, start)

    pieces: Pieces = []
    view, done, paused = memoryview(data), 0, 0
    first = method.end() if (method := _METHOD.match(data, 0, _ENVELOPE)) else 0
    for start, end, is_number in _scalars(data, first, lambda at: is_touched(at, at)):
        if start >= ends[-1]:
            break
        if is_touched(start, end) and not (is_number and data.endswith(_ID_KEYS, 0, start)):
            mask = _mask_number if is_number else _mask_string
            pieces += [view[done:start], (yield from mask(data[start:end], secrets))]
            done = end
        if end - paused > SLICE // 4:
            paused = end
            yield
    return [*pieces, view[done:]]


def mask_start(data: bytes, size: int, secrets: Sequence[Secrets]) -> Work[str]:
    """Up to `size` bytes of a text. A secret that the cut divides is found in what follows it."""
    spans = yield from find(data[: size + reach(secrets)], secrets)
    masked = _with_masks(data[:size], [span for span in spans if span[0] < size])
    return masked[:size].decode(errors="ignore")


def finish(work: Work[T]) -> T:
    """Do it all at once, for a text that is known to be short."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def _scalars(
    data: bytes, position: int, is_in_secret: Callable[[int], bool]
) -> Iterator[tuple[int, int, bool]]:
    """Where each number is, and what each string has between its quotes: a long one in parts."""
    while found := _TOKEN.search(data, position):
        if found[1] is None:
            yield found.start(), (position := found.end()), True
            continue
        start, end = found.span(1)
        while not data.startswith(b'"', end):
            if not is_in_secret(end):
                yield start, end, False
                start = end
            part = _PART.match(data, end)
            assert part is not None and part.end() > end
            end = part.end()
        yield start, end, False
        position = end + 1


def _mask_string(escaped: bytes, secrets: Sequence[Secrets]) -> Work[bytes]:
    text = json.loads(b'"%b"' % escaped, strict=False)
    if text in _PROTOCOL_WORDS or _PROTOCOL_KEY.fullmatch(text):
        return escaped
    data, spans = text.encode(errors="surrogatepass"), []
    for one in secrets:
        found = yield from find(data, [one])
        spans += [(start, end) for start, end in found if not one.spares(data[start:end], text)]
    if not spans:
        return escaped
    return codec.encode(_with_masks(data, spans).decode(errors="replace"))[1:-1]


def _mask_number(digits: bytes, secrets: Sequence[Secrets]) -> Work[bytes]:
    spans = yield from find(digits, secrets)
    is_secret = any(end - start >= min(len(digits), _BY_CHANCE) for start, end in spans)
    return codec.encode(MASK) if is_secret else digits


def _with_masks(data: bytes, spans: list[Span]) -> bytes:
    """Latin-1 has one character for each byte."""
    return with_masks(data.decode("latin-1"), spans).encode("latin-1")


def _in_bytes(text: str, spans: Collection[Span], offset: int) -> list[Span]:
    """From spans in a slice's characters to the same in the bytes of the whole."""
    places, done = {}, 0
    for place in sorted({place for span in spans for place in span}):
        offset += len(text[done:place].encode(errors="surrogateescape"))
        places[place], done = offset, place
    return [(places[start], places[end]) for start, end in spans]


def _is_by_chance(data: bytes, span: Span) -> bool:
    start, end = span
    return end - start < _BY_CHANCE and any(
        _BASE64.fullmatch(data, first, last)
        for first, last in ((start, start + 256), (max(0, end - 256), end))
    )
