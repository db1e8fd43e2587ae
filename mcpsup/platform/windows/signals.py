"""The console events by which a user tells mcpsup to stop."""

import contextlib
import signal
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Final

import trio

from mcpsup.platform.signal_numbers import ExitStatuses
from mcpsup.platform.windows import api

assert sys.platform == "win32"

_CLOSE_EVENT: Final = 2


def _delay_close(event: int) -> bool:
    """Windows ends us as soon as this returns, or else after five seconds. Stop in that time."""
    if event == _CLOSE_EVENT:
        signal.raise_signal(signal.SIGBREAK)
        threading.Event().wait()
    return False


_CLOSE_HANDLER: Final = api.ConsoleHandler(_delay_close)


@contextlib.contextmanager
def stop_requests() -> Iterator[AsyncIterator[int]]:
    """Catch Ctrl-C, Ctrl-Break and the console's close. Each item is the status to exit with."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGBREAK, signal.SIGTERM) as signals:
        # It stays until we exit: removing a handler waits for one that is running.
        api.SetConsoleCtrlHandler(_CLOSE_HANDLER, True)
        yield ExitStatuses(signals)


@contextlib.contextmanager
def reload_requests() -> Iterator[AsyncIterator[object]]:
    """None ever comes, since Windows has no SIGHUP."""
    sender, receiver = trio.open_memory_channel[object](0)
    with sender, receiver:
        yield receiver
