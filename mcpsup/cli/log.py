"""Logging events to stderr with structlog.

A thread does the writing, behind a bounded queue, because a host that never reads our stderr would
otherwise block everything at the 65th kilobyte.
"""

import contextlib
import datetime
import os
import queue
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Final

import attrs
import click
import trio
from msgspec import Struct, field

from mcpsup.cli.runner import F, options
from mcpsup.cli.unused_imports import asyncio_deferred, leave_out_unused
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import LEVELS, Event, EventsDropped, Level, Listening, ServerOutput
from mcpsup.observe.streams import Broadcast, EventStream
from mcpsup.platform import own_process
from mcpsup.token_bucket import TokenBucket

_QUEUE_SIZE: Final = 2048
_REPEATS_AT_ONCE: Final = 5
_REPEAT_EVERY: Final = 30
_LINES_REMEMBERED: Final = 1024
_LAST_WRITES: Final = 1
# Importing structlog holds the interpreter for some 40 ms, which a host's first listing would wait
# for. So the first lines wait this long instead, unless someone may be waiting for one of them.
_FIRST_WRITE: Final = 0.25


def log_options(level: Level) -> Callable[[F], F]:
    return options(
        click.option(
            "--log-level",
            type=click.Choice(LEVELS, case_sensitive=False),
            default=level,
            envvar="MCPSUP_LOG_LEVEL",
            show_default=True,
            help="At debug, every call is logged.",
        ),
        click.option(
            "--log-format",
            type=click.Choice(["text", "json"]),
            default="text",
            envvar="MCPSUP_LOG_FORMAT",
            show_default=True,
            help="How to write the log, which goes to stderr.",
        ),
    )


class _Repeats(Struct):
    """How often one kind of line may still be logged, and how many were left out."""

    allowance: TokenBucket = field(
        default_factory=lambda: TokenBucket(_REPEATS_AT_ONCE, 1 / _REPEAT_EVERY)
    )
    suppressed: int = 0


class RepeatFilter:
    """Holds back lines that keep coming with only their numbers changed, as in a crash loop."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str | None, str], _Repeats] = {}

    def admit(self, event: Event, now: float) -> int | None:
        """None to leave it out; otherwise how many like it were left out before."""
        if event.level == "debug":
            return 0
        text = str(event)
        key = event.server, text if isinstance(event, ServerOutput) else re.sub(r"[\d.]+", "", text)
        repeats = self._seen[key] = self._seen.pop(key, _Repeats())
        if len(self._seen) > _LINES_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        if not repeats.allowance.take(now):
            repeats.suppressed += 1
            return None
        suppressed, repeats.suppressed = repeats.suppressed, 0
        return suppressed


class Log:
    """Writes events to stderr from a thread, and drops them when that falls behind."""

    def __init__(self, format: str) -> None:
        self._format = format
        self._queue: queue.Queue[tuple[Event, int] | None] = queue.Queue(_QUEUE_SIZE)
        self._dropped = 0
        self._is_awaited = threading.Event()

    async def follow(self, events: EventStream) -> None:
        repeats = RepeatFilter()
        async for event in events:
            suppressed = repeats.admit(event, trio.current_time())
            if suppressed is not None:
                self._enqueue(event, suppressed)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        thread = threading.Thread(target=self._write_all, name="mcpsup-log", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._is_awaited.set()
            with contextlib.suppress(queue.Full):
                self._queue.put(None, timeout=_LAST_WRITES)
                thread.join(_LAST_WRITES)

    def _enqueue(self, event: Event, suppressed: int) -> None:
        if event.level in ("warning", "error") or isinstance(event, Listening):
            self._is_awaited.set()
        try:
            if self._dropped:
                self._queue.put_nowait((EventsDropped(count=self._dropped), 0))
                self._dropped = 0
            self._queue.put_nowait((event, suppressed))
        except queue.Full:
            self._dropped += 1

    def _write_all(self) -> None:
        logger = None
        while entry := self._queue.get():
            event, suppressed = entry
            logger = logger or self._logger()
            when = datetime.datetime.fromtimestamp(event.time).astimezone()
            fields: dict[str, Any] = {"suppressed": suppressed} if suppressed else {}
            if self._format == "json":
                fields |= attrs.asdict(event, filter=lambda field, _: field.name != "time")
                fields |= {
                    "event": event.name,
                    "message": str(event),
                    "timestamp": when.isoformat(),
                }
            else:
                fields |= {"event": str(event), "timestamp": when.strftime("%H:%M:%S")}
            getattr(logger, event.level)(**fields)

    def _logger(self) -> Any:
        self._is_awaited.wait(_FIRST_WRITE)
        with asyncio_deferred():  # which only its async methods need
            import structlog

        renderer: Any = structlog.processors.JSONRenderer()
        if self._format != "json":
            # Colours are the default where structlog has them. On Windows that takes colorama.
            has_colours = os.isatty(2) and not os.environ.get("NO_COLOR")
            options: dict[str, Any] = {} if has_colours else {"colors": False}
            # No padding. That parameter's name differs between releases of structlog.
            renderer = structlog.dev.ConsoleRenderer(0, **options)
        sink: Any = _Stderr()
        processors = [structlog.processors.add_log_level, renderer]
        return structlog.wrap_logger(structlog.WriteLogger(sink), processors)


@contextlib.asynccontextmanager
async def logged(level: Level, format: str) -> AsyncIterator[Broadcast]:
    """A broadcast whose events are logged, to the last one after the block."""
    leave_out_unused()
    broadcast, log = Broadcast(), Log(format)
    with log.writing():
        async with open_plain_nursery() as nursery:
            nursery.start_soon(log.follow, broadcast.subscribe(level))
            yield broadcast
            broadcast.close()


class _Stderr:
    """Writes past `sys.stderr`, whose lock would block the exit if this thread were stuck in it."""

    def write(self, text: str) -> None:
        own_process.write_stderr(text.encode(errors="backslashreplace"))

    def flush(self) -> None:
        """Nothing is buffered."""
