"""Keeping the arguments of setup calls, which may be passwords, out of what a server says."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from mcpsup.auth.masking import Masker
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.transports.redaction import is_secret_name

_MAX_VALUES: Final = 128  # of one call
_MAX_LENGTH: Final = 8192  # of one value
_MAX_RECENT: Final = 512
_MAX_RECENT_CHARS: Final = 2**18


class SetupSecrets:
    """Masks the values in the remembered calls, and in the latest setup calls that were sent.

    A server may print a password before it answers, or after it has refused it.
    """

    def __init__(self, remembered: Callable[[], list[bytes]]) -> None:
        self._remembered = remembered
        self._recent: dict[str, None] = {}
        self._values: tuple[str, ...] | None = None
        self._masker: Masker | None = None
        self.also_in: SetupSecrets | None = None  # which is to mask what is sent, too

    def note_sent(self, arguments: Any) -> None:
        if self.also_in is not None:
            self.also_in.note_sent(arguments)
        for value in reversed(values_of(arguments)):
            self._recent.pop(value, None)
            self._recent[value] = None
        size = sum(map(len, self._recent))
        while len(self._recent) > _MAX_RECENT or size > _MAX_RECENT_CHARS:
            del self._recent[oldest := next(iter(self._recent))]
            size -= len(oldest)
        self.note_change()

    def note_change(self) -> None:
        self._values = self._masker = None

    @property
    def values(self) -> tuple[str, ...]:
        """All that it masks."""
        if self._values is None:
            kept = (value for one in self._remembered() for value in values_of(codec.decode(one)))
            self._values = (*self._recent, *kept)
        return self._values

    def mask(self, text: str) -> str:
        if not self._recent:
            return text
        if self._masker is None:
            self._masker = Masker(self.values)
        return self._masker(text)

    def mask_log(self, log: Json) -> Json:
        """What is logged during a setup call goes to clients other than the one who made it."""
        text = log["data"] if isinstance(log["data"], str) else codec.as_text(log["data"])
        return log if (masked := self.mask(text)) == text else {**log, "data": masked}


def without_values(text: str, arguments: Any) -> str:
    """For a server's answer to these very arguments, where even a short value is masked."""
    return Masker((value for _, value in _values(codec.plain(arguments))), shortest=1)(text)


def values_of(arguments: Any) -> list[str]:
    """Those that are named like secrets come first."""
    named = sorted(_values(codec.plain(arguments)), key=lambda pair: not is_secret_name(pair[0]))
    return [value[:_MAX_LENGTH] for _, value in named[:_MAX_VALUES]]


def _values(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The strings and numbers at any depth, each with the nearest key."""
    members: Iterable[tuple[str, Any]] = ()
    if isinstance(value, dict):
        members = value.items()
    elif isinstance(value, list):
        members = ((name, one) for one in value)
    elif isinstance(value, str) or codec.is_number(value):
        yield name, str(value)
    for key, member in members:
        yield from _values(member, key)
