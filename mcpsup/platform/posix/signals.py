"""The signals by which a user or a service manager tells mcpsup to stop or to reload."""

import contextlib
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager

import trio

from mcpsup.platform.signal_numbers import ExitStatuses

assert sys.platform != "win32"


@contextlib.contextmanager
def stop_requests() -> Iterator[AsyncIterator[int]]:
    """Catch Ctrl-C, termination and a terminal's hangup. Each item is the status to exit with."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with trio.open_signal_receiver(*numbers) as signals:
        yield ExitStatuses(signals)


def reload_requests() -> AbstractContextManager[AsyncIterator[object]]:
    """Catch SIGHUP. Inside `stop_requests`, that signal then no longer asks for a stop."""
    return trio.open_signal_receiver(signal.SIGHUP)
