"""What a server prints besides messages: bounded, paced, printable and without its secrets."""

from collections.abc import Callable
from typing import Final

import trio

from mcpsup.text import printable, shorten
from mcpsup.token_bucket import TokenBucket
from mcpsup.transports.base import Stream
from mcpsup.transports.redaction import Redactor

TAIL_LINES: Final = 20
TAIL_BYTES: Final = 16 * 1024
STRAY_LINES: Final = 10
LINE_LENGTH: Final = 500
_SEARCHED: Final = 8 * LINE_LENGTH  # bytes of a line, which leaves room for colour codes
GAP: Final = "[mcpsup: lines come too fast, so some are left out]"


class Output:
    """Keeps the end of stderr and the start of stray stdout, and passes on a bounded flow."""

    def __init__(self, redact: Redactor, report: Callable[[Stream, str], None]) -> None:
        self.redact = redact
        self._report = report
        self._allowance = TokenBucket(burst=100, rate=10)
        self._gaps = TokenBucket(burst=1, rate=1 / 60)
        self._tail = b""
        self._unfinished = b""
        self.stray: tuple[str, ...] = ()

    def on_stderr(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-TAIL_BYTES:]
        text, _, rest = (self._unfinished + chunk).rpartition(b"\n")
        self._unfinished = rest[:TAIL_BYTES]
        # Split no further than can be reported, so that a flood costs next to nothing.
        most = int(self._allowance.burst) + 1
        for line in text.split(b"\n", most)[:most]:
            if line.strip():
                self._pass_on("stderr", line)

    def on_stray(self, line: bytes) -> None:
        if len(self.stray) < STRAY_LINES:
            self.stray += (self._show(line),)
        self._pass_on("stdout", line)

    def _pass_on(self, stream: Stream, line: bytes) -> None:
        if self._allowance.take(now := trio.current_time()):
            self._report(stream, self._show(line))
        elif self._gaps.take(now):
            self._report(stream, GAP)

    @property
    def stderr_tail(self) -> tuple[str, ...]:
        lines = self._tail.decode(errors="replace").rstrip("\n").split("\n")
        if len(self._tail) == TAIL_BYTES:  # cut at the front, perhaps in the middle of a secret
            lines = lines[1:] or ["…" + lines[0]]
        masked = map(self.redact, [line for line in lines if line.strip()][-TAIL_LINES:])
        # A progress bar's CR ends a line too, but only now: it may stand within a secret.
        parts = [part.rstrip() for line in masked for part in line.split("\r") if part.strip()]
        return tuple(shorten(printable(part), LINE_LENGTH) for part in parts[-TAIL_LINES:])

    def _show(self, line: bytes) -> str:
        """Dots mark a cut, and beside them even a short piece of a secret is masked."""
        text = line[:_SEARCHED].decode(errors="replace").rstrip() + "…" * (len(line) > _SEARCHED)
        return shorten(printable(self.redact(text)), LINE_LENGTH)
