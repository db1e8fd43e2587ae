"""An instance's events: the latest in memory, and all in a rotated file that outlives it."""

import contextlib
import heapq
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Reversible
from pathlib import Path
from typing import Final, Literal

import trio

from mcpsup import storage
from mcpsup.appender import Appender
from mcpsup.observe.events import (
    Event,
    EventsDropped,
    ServerEnded,
    ServerHung,
    ServerOutput,
    StateChanged,
    Warned,
)
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object, is_number
from mcpsup.text import printable_lines

ROTATE_AT: Final = 2 * 2**20
VERSION: Final = 1
FAILURE: Final = "instance_failed"  # the event that says why a process could not serve
_KEPT: Final = 200  # for each server, of each sort of event
_MAX_RINGS: Final = 3 * 1024

# Each has a ring of its own, so that neither output nor failed calls can push a crash out.
Sort = Literal["output", "lifecycle", "other"]


def file_of(key: str) -> Path:
    """A later release's log is left to it."""
    path = storage.state_folder() / "logs" / f"{key}.jsonl"
    with contextlib.suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        if as_object(codec.decode(file.readline(2**20))).get("version", 0) > VERSION:
            return path.with_stem(f"{key}-{VERSION}")
    return path


def as_record(event: Event) -> Json:
    return {
        "version": VERSION,
        "time": event.time,
        "instance_pid": os.getpid(),
        "level": event.level,
        "event": event.name,
        "server": event.server,
        "message": str(event),
    }


def _sort_of(event: Event) -> Sort:
    if isinstance(event, ServerOutput):
        return "output"
    return "lifecycle" if isinstance(event, StateChanged | ServerEnded | ServerHung) else "other"


class LogFile:
    def __init__(self, key: str, broadcast: Broadcast) -> None:
        self._events = broadcast.subscribe("info")
        self._rings: dict[tuple[str | None, Sort], deque[Event]] = {}
        self._file = Appender(
            file_of(key),
            lambda trouble: broadcast.publish(Warned(server=None, message=f"the log {trouble}")),
            lambda count: codec.encode(as_record(EventsDropped(count=count))),
            ROTATE_AT,
        )

    async def run(self) -> None:
        """Until the supervisor has closed."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._file.run)
            try:
                async for event in self._events:
                    self._keep(event)
            finally:
                self._file.close()

    def latest(self, server: str | None, number: int, *, output: bool = True) -> list[Json]:
        rings = [
            ring
            for (name, sort), ring in self._rings.items()
            if server in (None, name) and (output or sort != "output")
        ]
        events = deque(heapq.merge(*rings, key=lambda event: event.time), number)
        return list(map(as_record, events))

    def kept(self, server: str, sort: Sort) -> Reversible[Event]:
        """One server's latest events of one sort, the oldest first."""
        return self._rings.get((server, sort), ())

    def _keep(self, event: Event) -> None:
        key = event.server, _sort_of(event)
        self._rings.setdefault(key, deque(maxlen=_KEPT)).append(event)
        if len(self._rings) > _MAX_RINGS:
            del self._rings[next(iter(self._rings))]
        self._file.append(codec.encode(as_record(event)))


async def record_failure(key: str, message: str) -> None:
    """Add a line for a process that has no `LogFile`, such as one whose config does not load."""
    record = as_record(Warned(server=None, message=printable_lines(message)))
    file = Appender(file_of(key), lambda trouble: None, lambda count: b"", ROTATE_AT)
    file.append(codec.encode(record | {"event": FAILURE, "level": "error"}))
    file.close()
    await file.run()


def failures(key: str | None, since: float) -> list[Json]:
    """The failures that were recorded after that time, for one config or for any."""
    found = []
    for path in file_of("").parent.glob(f"{key or ''}*.jsonl*"):
        with contextlib.suppress(OSError):
            # A file's time is coarser than a record's.
            lines = path.read_bytes().splitlines() if path.stat().st_mtime > since - 1 else []
            records = _sound(line for line in lines if FAILURE.encode() in line)
            found += [one for one in records if one.get("event") == FAILURE and one["time"] > since]
    return sorted(found, key=lambda record: record["time"])


def latest_key() -> str:
    """That of the log which was written last, if there is any."""
    with contextlib.suppress(OSError, ValueError):
        latest = max(file_of("").parent.glob("*.jsonl*"), key=os.path.getmtime)
        return latest.name.partition(".")[0]
    return ""


def stored(key: str, server: str | None, number: int) -> list[Json]:
    """What instances of this config have left behind."""
    path, lines = file_of(key), []
    for file in (Path(f"{path}.1"), path):
        with contextlib.suppress(OSError):
            lines += file.read_bytes().splitlines()
    records = (
        one
        for one in _sound(lines)
        if server in (None, one.get("server")) or one.get("event") == FAILURE
    )
    return list(deque(records, number))


def _sound(lines: Iterable[bytes]) -> Iterator[Json]:
    for line in lines:
        with contextlib.suppress(ValueError):
            record = as_object(codec.decode(line))
            is_timed = is_number(record.get("time")) and 0 < record["time"] < 2 * time.time()
            if is_timed and "message" in record and "level" in record:
                yield record
