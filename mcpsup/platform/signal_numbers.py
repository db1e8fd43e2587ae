"""What a signal's number stands for, on any system."""

import signal
from collections.abc import AsyncIterator


class ExitStatuses(AsyncIterator[int]):
    """Turns each signal into the status of a process that it has ended, as a shell reports it."""

    def __init__(self, signals: AsyncIterator[int]) -> None:
        self._signals = signals

    async def __anext__(self) -> int:
        return 128 + await anext(self._signals)


def name(number: int) -> str:
    """Such as "SIGKILL", or "signal 40" for one that has no name."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
