"""Turning what the SDK logs into warnings of our own: few, and without the collector's keys."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Iterator
from typing import Final
from urllib.parse import unquote

import trio

from mcpsup.auth.masking import Masker
from mcpsup.observe.events import Warned
from mcpsup.observe.streams import Broadcast
from mcpsup.text import summary
from mcpsup.token_bucket import TokenBucket

_AT_ONCE: Final = 3
_ONE_EVERY: Final = 300
_MAX_LINE: Final = 500


class SdkLog(logging.Handler):
    """Takes records on any thread. Those past its allowance are dropped before they are queued."""

    def __init__(self, broadcast: Broadcast) -> None:
        super().__init__(logging.WARNING)
        self._broadcast = broadcast
        self._token = trio.lowlevel.current_trio_token()
        self._allowance = TokenBucket(_AT_ONCE, 1 / _ONE_EVERY)
        self._mask = Masker(list(_secrets()), ())

    def install(self) -> None:
        logger = logging.getLogger("opentelemetry")
        logger.addHandler(self)
        logger.propagate = False

    def warn(self, text: str) -> None:
        """On trio's thread."""
        message = f"OpenTelemetry: {summary(self._mask(text), _MAX_LINE)}"
        self._broadcast.publish(Warned(server=None, message=message))

    def emit(self, record: logging.LogRecord) -> None:
        # These quote what a client has sent, and would use up the allowance.
        if record.name.startswith(("opentelemetry.baggage", "opentelemetry.trace.")):
            return
        if self._allowance.take(time.monotonic()):
            error = record.exc_info and record.exc_info[1]
            with contextlib.suppress(trio.RunFinishedError, TypeError):
                text = record.getMessage()
                self._token.run_sync_soon(self.warn, f"{text} {error}" if error else text)


def _secrets() -> Iterator[str]:
    """The SDK quotes a header that it cannot parse, and its HTTP client quotes the endpoint."""
    for name, value in os.environ.items():
        parts: list[str] = []
        if name.startswith("OTEL_") and name.endswith("_HEADERS"):
            headers = [one.strip() for one in value.split(",")]
            parts = [*headers, *(one.partition("=")[2].strip() for one in headers)]
        elif name.startswith("OTEL_") and name.endswith("_ENDPOINT"):
            parts = [*re.findall(r"://(.*)@", value), value.partition("?")[2]]
        yield from filter(None, [*parts, *map(unquote, parts)])
