"""Faults for a local server. Signals go only to the group that we started for it."""

from typing import Any

import trio

from mcpsup.chaos.faults import JUNK
from mcpsup.platform import process_groups
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.transports.local.stdio import StdioTransport


class _FaultySplitter(LineSplitter):
    """Drops all output once `broken` is set. With `tears`, it first cuts the next line in half."""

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
    """A local server's transport, into which faults can be injected."""

    _splitter: _FaultySplitter

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._splitter = _FaultySplitter(self._config.max_message_size)

    async def inject(self, fault: str, seconds: float) -> None:
        leader = self._tree.leader
        match fault:
            case "kill":
                leader.kill_group()
            case "freeze":
                leader.suspend_group()
                with trio.move_on_after(seconds):
                    await process_groups.until_suspended(leader.pid)
            case "delay":
                leader.suspend_group()
                try:
                    await trio.sleep(seconds)
                finally:
                    leader.resume_group()
            case "cut":
                self._splitter.broken.set()
                self._ending.set()
            case "tear":
                self._splitter.tears = True
                with trio.move_on_after(seconds):
                    await self._splitter.broken.wait()
                leader.kill_group()
            case "pollute":
                for line in JUNK:
                    self._deliver_line(line)
