"""The process of a server that speaks HTTP. Both of its output streams are only logs."""

from typing import Any

import attrs
import trio

from mcpsup.platform import pipes
from mcpsup.platform.process_tree import ProcessTree
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.transports.base import Failure
from mcpsup.transports.local.output import TAIL_BYTES, Output
from mcpsup.transports.local.stdio import StdioTransport


class HttpProcess(StdioTransport):
    """Is watched and stopped as a stdio server is. Its stdin stays open, and gets nothing."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        report = self._receiver.on_output
        self._splitter = LineSplitter(TAIL_BYTES)
        self._stdout = Output(self._output.redact, lambda _, line: report("stdout", line))

    @property
    def tree(self) -> ProcessTree:
        return self._tree

    @property
    def exited(self) -> trio.Event:
        return self._exited

    def with_evidence(self, failure: Failure) -> Failure:
        """The failure, with the program and the last lines that it has printed."""
        return attrs.evolve(
            failure,
            executable=self._place.executable,
            folder=self._place.folder,
            stderr=self._output.stderr_tail,
            stray_stdout=self._stdout.stderr_tail,
        )

    async def _read_stdout(self) -> None:
        while chunk := await pipes.read_chunk(self._ends.stdout.reading):
            self._stdout.on_stderr(chunk)
        self._closed["stdout"].set()

    def _deliver_line(self, line: bytes | Oversized, *, may_be_torn: bool = False) -> None:
        self._stdout.on_stderr((line.head if isinstance(line, Oversized) else line) + b"\n")

    def _describe(self, status: int | None, *, by_itself: bool) -> Failure:
        return self.with_evidence(super()._describe(status, by_itself=by_itself))
