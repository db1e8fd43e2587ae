"""Faults for a local server. Signals go only to the group that we started for it."""

from typing import Any

import trio

from mcpsup.chaos.faults import JUNK, THROTTLING
from mcpsup.chaos.throttle import Throttle
from mcpsup.platform import pipes, process_groups
from mcpsup.platform.process import Process
from mcpsup.platform.process_tree import ProcessTree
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
        self._throttle = Throttle()

    async def _read_stdout(self) -> None:
        # What is held back stays in the pipe, where it is still found if the server ends.
        stdout = self._ends.stdout.reading
        while True:
            await pipes.wait_readable(stdout)
            if not (chunk := await pipes.read_chunk(stdout, await self._throttle.next_size())):
                break
            await self._deliver(self._splitter.feed(chunk))
        self._closed["stdout"].set()
        self._ending.set()

    async def inject(self, fault: str, seconds: float) -> None:
        leader = self._tree.leader
        match fault:
            case "kill" | "delay":
                await _signal(leader, fault, seconds)
            case "freeze":
                await _signal(leader, fault, seconds)
                # On Windows, a read that it has begun still takes one write, so not a call's.
                self._input.writer.write(b"\n")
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
            case "slow" | "slice":
                await self._throttle.inject(fault, seconds)


class FaultyHttpServer:
    """A local server on HTTP. It has no stream of ours to cut or tear, so those faults kill it."""

    def __init__(self, tree: ProcessTree, throttle: Throttle) -> None:
        self._leader = tree.leader
        self._throttle = throttle

    async def inject(self, fault: str, seconds: float) -> None:
        if fault in THROTTLING:
            await self._throttle.inject(fault, seconds)
        else:
            await _signal(self._leader, "kill" if fault in ("cut", "tear") else fault, seconds)


async def _signal(leader: Process, fault: str, seconds: float) -> None:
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
