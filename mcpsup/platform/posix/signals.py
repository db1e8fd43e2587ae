"""The signals by which a user or a service manager tells mcpsup to stop or to reload."""

import contextlib
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager

import trio

assert sys.platform != "win32"


class _ExitStatuses(AsyncIterator[int]):
    """Turns each signal into the status of a process that it has ended, as a shell reports it."""

    def __init__(self, signals: AsyncIterator[int]) -> None:
        self._signals = signals

    async def __anext__(self) -> int:
        return 128 + await anext(self._signals)


@contextlib.contextmanager
def stop_requests() -> Iterator[AsyncIterator[int]]:
    """Catch Ctrl-C, termination and a terminal's hangup. Each item is the status to exit with."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with trio.open_signal_receiver(*numbers) as signals:
        yield _ExitStatuses(signals)


def reload_requests() -> AbstractContextManager[AsyncIterator[object]]:
    """Catch SIGHUP. Inside `stop_requests`, that signal then no longer asks for a stop."""
    return trio.open_signal_receiver(signal.SIGHUP)


def name(number: int) -> str:
    """Such as "SIGKILL", or "signal 40" for one that has no name."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
