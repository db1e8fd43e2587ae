"""What a server prints besides messages: bounded, paced, printable and without its secrets."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Final

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.pacing import Allowance
from mcpsup.text import printable, shorten
from mcpsup.transports.base import Stream
from mcpsup.transports.environment import passes_by_default

TAIL_LINES: Final = 20
TAIL_BYTES: Final = 16 * 1024
STRAY_LINES: Final = 10
LINE_LENGTH: Final = 500

_SECRET_NAME: Final = re.compile(r"(?i)key|token|secret|passw|pass$|credential|auth|cookie")
_CREDENTIAL: Final = re.compile(r"(?<=://)[^/\s:@]{0,100}:[^/\s@]{1,500}(?=@)|(?<=Bearer )\S{8,}")
_MASK: Final = "[redacted]"


class Redactor:
    """Takes out of a text the values that we gave a server and that may be secrets."""

    def __init__(self, config: ServerConfig, environment: Mapping[str, str]) -> None:
        # Line by line, as a server's output is seen; longest first, as one may hold another.
        parts = {
            part.strip() for value in _secrets(config, environment) for part in value.split("\n")
        }
        self._secrets = sorted((part for part in parts if len(part) >= 4), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _MASK)
        return _CREDENTIAL.sub(_MASK, text)


def _secrets(config: ServerConfig, environment: Mapping[str, str]) -> Iterator[str]:
    given = {**config.variables, **config.env}
    for name, value in [*environment.items(), *config.variables.items()]:
        is_path = value.startswith(("/", "~/", "./")) and not re.search(r"[+=]", value)
        if is_path or passes_by_default(name) or value in config.command:
            continue
        named_so = _SECRET_NAME.search(name) and value.lower() not in ("true", "false")
        looks_so = len(value) >= 8 and not re.fullmatch(r"[A-Za-z]{,12}", value)
        if named_so or (name in given and looks_so):
            yield value
    for before, argument in zip(("", *config.args), config.args, strict=False):
        flag, joined, value = argument.partition("=")
        if joined and _SECRET_NAME.search(flag):
            yield value
        elif before.startswith("-") and "=" not in before and _SECRET_NAME.search(before):
            yield "" if argument.startswith("-") else argument


class Output:
    """Keeps the end of stderr and the start of stray stdout, and passes on a bounded flow."""

    def __init__(self, redact: Redactor, report: Callable[[Stream, str], None]) -> None:
        self.redact = redact
        self._report = report
        self._allowance = Allowance(burst=100, rate=10)
        self._tail = b""
        self._unfinished = b""
        self.stray: tuple[str, ...] = ()

    def on_stderr(self, chunk: bytes) -> None:
        self._tail = (self._tail + chunk)[-TAIL_BYTES:]
        text, _, rest = (self._unfinished + chunk).rpartition(b"\n")
        self._unfinished = rest[:TAIL_BYTES]
        # Split no further than can be reported, so that a flood costs next to nothing.
        most = int(self._allowance.burst)
        for line in text.split(b"\n", most)[:most]:
            if line.strip() and self._allowance.take(trio.current_time()):
                self._report("stderr", self._show(line))

    def on_stray(self, line: bytes) -> None:
        if len(self.stray) < STRAY_LINES:
            self.stray += (self._show(line),)
        if self._allowance.take(trio.current_time()):
            self._report("stdout", self._show(line))

    @property
    def stderr_tail(self) -> tuple[str, ...]:
        lines = self._tail.splitlines()
        if len(self._tail) == TAIL_BYTES and len(lines) > 1:
            del lines[0]  # cut at the front, perhaps in the middle of a secret
        return tuple(map(self._show, [line for line in lines if line.strip()][-TAIL_LINES:]))

    def _show(self, line: bytes) -> str:
        text = printable(line[:TAIL_BYTES].decode(errors="replace").rstrip())
        return shorten(self.redact(text), LINE_LENGTH)
