"""Faults for a local server. Signals go only to the group that we started for it."""

import contextlib
import signal
from typing import Any

import psutil
import trio

from mcpsup.chaos.faults import JUNK
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.transports.local.stdio import StdioTransport


class _Tampering(LineSplitter):
    tears = False

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.broken = trio.Event()

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        if self.broken.is_set():
            return []
        if self.tears:
            self.broken.set()
            chunk = chunk[: len(chunk.partition(b"\n")[0]) // 2]
        return super().feed(chunk)

    def finish(self) -> list[bytes | Oversized]:
        return super().feed(b"\n")


class FaultyTransport(StdioTransport):
    _splitter: _Tampering

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._splitter = _Tampering(self._config.max_message_size)

    async def suffer(self, fault: str, seconds: float) -> None:
        leader = self._tree.leader
        match fault:
            case "kill":
                leader.signal_group(signal.SIGKILL)
            case "freeze":
                leader.signal_group(signal.SIGSTOP)
                with trio.move_on_after(seconds), contextlib.suppress(psutil.Error):
                    while psutil.Process(leader.pid).status() != psutil.STATUS_STOPPED:
                        await trio.sleep(0.001)
            case "delay":
                leader.signal_group(signal.SIGSTOP)
                try:
                    await trio.sleep(seconds)
                finally:
                    leader.signal_group(signal.SIGCONT)
            case "cut":
                self._splitter.broken.set()
                self._ending.set()
            case "tear":
                self._splitter.tears = True
                with trio.move_on_after(seconds):
                    await self._splitter.broken.wait()
                leader.signal_group(signal.SIGKILL)
            case "pollute":
                for line in JUNK:
                    self._deliver_line(line)
