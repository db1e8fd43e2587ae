"""Messages over a local server's standard streams, and the steps that stop it."""

import contextlib
from typing import TYPE_CHECKING, Final

import attrs
import trio
from msgspec import Struct

from mcpsup.config.model import ServerConfig
from mcpsup.platform import pipes, signals
from mcpsup.platform.pipes import Pipe
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.protocol.messages import Malformed
from mcpsup.transports.base import Failure, Receiver
from mcpsup.transports.local import exit_status
from mcpsup.transports.local.exit_advice import exit_advice
from mcpsup.transports.local.output import Output
from mcpsup.transports.tracked_pipe import TrackedPipe

if TYPE_CHECKING:
    from mcpsup.platform.process_tree import ProcessTree

# A dying process closes its stdout a moment before it exits.
_EXIT_GRACE: Final = 0.5
_LINES_PER_TURN: Final = 32


class Pipes(Struct, frozen=True):
    """The pipes of a child's standard streams."""

    stdin: Pipe
    stdout: Pipe
    stderr: Pipe

    @classmethod
    def open(cls, stack: contextlib.AsyncExitStack) -> "Pipes":
        made = (Pipe(outgoing=outgoing) for outgoing in (True, False, False))
        return cls(*(stack.enter_context(contextlib.closing(pipe)) for pipe in made))


class StdioTransport:
    """Exchanges lines of JSON with a child process, and knows how much of them it has read."""

    def __init__(
        self,
        config: ServerConfig,
        receiver: Receiver,
        tree: "ProcessTree",
        ends: Pipes,
        output: Output,
        place: Failure,
    ) -> None:
        self._config = config
        self._receiver = receiver
        self._tree = tree
        self._ends = ends
        self._output = output
        self._place = place
        self._input = TrackedPipe(ends.stdin)
        self.send, self.was_read = self._input.send, self._input.was_read
        self._splitter = LineSplitter(config.max_message_size)
        self._gently: bool | None = None  # set by stop()
        self._ending = trio.Event()
        self._exited = trio.Event()
        self._closed = {"stdout": trio.Event(), "stderr": trio.Event()}

    @property
    def pid(self) -> int:
        return self._tree.leader.pid

    @property
    def marker(self) -> str | None:
        return None if self._tree.ends_tree else self._tree.marker

    @property
    def backlog(self) -> int:
        return self._input.writer.backlog

    @property
    def stray_stdout(self) -> tuple[str, ...]:
        return self._output.stray

    def redact(self, text: str) -> str:
        return self._output.redact(text)

    def withdraw(self, receipt: int) -> bool:
        return False  # it would take emptying the whole pipe, which `take_back` does

    def take_back(self, receipt: int) -> bool:
        return self._input.take_back_line(receipt)

    @property
    def has_session(self) -> bool:
        return True

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return tools

    async def memory(self) -> int:
        return await self._tree.memory()

    def stop(self, *, gently: bool) -> None:
        if not self._ending.is_set():
            self._gently = gently
            self._ending.set()

    async def run(self) -> Failure:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._input.writer.run, self._receiver.on_drained)
            nursery.start_soon(self._read_stdout)
            nursery.start_soon(self._read_stderr)
            nursery.start_soon(self._watch_exit)
            try:
                await self._ending.wait()
                by_itself = self._gently is None and await within(_EXIT_GRACE, self._exited)
                if not by_itself:
                    await self._tree.find_detached()
            finally:
                self._input.take_back()
            if not by_itself:
                await self._terminate()
            status = await self._tree.end()
            await self._input.settled()
            nursery.cancel_scope.cancel()
        # An answer written just before the exit still counts. Waiting for the end of the stream
        # instead could take for ever: a detached descendant may hold it open.
        last = self._splitter.feed(pipes.read_waiting(self._ends.stdout.reading))
        await self._deliver(last)
        for line in self._splitter.finish():
            self._deliver_line(line, may_be_torn=True)
        self._output.on_stderr(pipes.read_waiting(self._ends.stderr.reading))
        return self._describe(status, by_itself=by_itself)

    async def _watch_exit(self) -> None:
        await self._tree.leader.wait_exit()
        self._exited.set()
        self._ending.set()

    async def _read_stdout(self) -> None:
        while chunk := await pipes.read_chunk(self._ends.stdout.reading):
            await self._deliver(self._splitter.feed(chunk))
        self._closed["stdout"].set()
        self._ending.set()

    async def _read_stderr(self) -> None:
        while chunk := await pipes.read_chunk(self._ends.stderr.reading):
            self._output.on_stderr(chunk)
        self._closed["stderr"].set()

    async def _deliver(self, lines: list[bytes | Oversized]) -> None:
        for number, line in enumerate(lines, 1):
            self._deliver_line(line)
            if number % _LINES_PER_TURN == 0:
                # Let other servers have a turn, without losing the rest to a cancellation.
                await trio.lowlevel.cancel_shielded_checkpoint()

    def _deliver_line(self, line: bytes | Oversized, *, may_be_torn: bool = False) -> None:
        parsed, text = (
            messages.parse(line, from_server=True),
            line.head if isinstance(line, Oversized) else line,
        )
        if isinstance(parsed, Malformed) and (salvaged := messages.salvage(text)):
            parsed = salvaged
            if banner := text[: text.find(b'{"')].strip():
                self._output.on_stray(banner)
        if may_be_torn and isinstance(parsed, Malformed) and parsed.is_response:
            return  # its call was cut off by the end of the server, and is treated so
        on_message = self._receiver.on_message
        if not (sum(map(on_message, parsed)) if isinstance(parsed, list) else on_message(parsed)):
            self._output.on_stray(text)

    async def _terminate(self) -> None:
        """Its stdin is closed. Give it time to exit, then ask it to, and give it time again."""
        wait = self._config.stop_timeout
        if self._gently:
            await within(wait, self._exited)
        self._tree.terminate()
        # A wrapper such as sh dies at once, while the real server is still cleaning up.
        # The streams close when the last of them has gone.
        await within(wait, self._exited, *self._closed.values())

    def _describe(self, status: int | None, *, by_itself: bool) -> Failure:
        stderr, stray = self._output.stderr_tail, self._output.stray
        failure = attrs.evolve(self._place, stderr=stderr, stray_stdout=stray)
        if self._gently is not None:
            return attrs.evolve(failure, cause="it was stopped")
        if not by_itself or status is None:
            remedy = "A stdio server must keep its stdout open, and write its messages there."
            return attrs.evolve(failure, cause="it closed its stdout", remedy=remedy)
        if status >= 0:
            cause, remedy = exit_status.cause(status), exit_status.remedy(status, failure)
            remedy = exit_advice(self._config, failure) or remedy
            return attrs.evolve(failure, cause=cause, remedy=remedy, exit_status=status)
        name = signals.name(-status)
        remedy = "If nobody sent that, the system may have run out of memory."
        return attrs.evolve(
            failure,
            cause=f"it was killed by {name}",
            remedy=remedy if name == "SIGKILL" else "",
            signal=name,
        )


async def within(seconds: float, *events: trio.Event) -> bool:
    """Whether all the events are set in that time."""
    with trio.move_on_after(seconds):
        for event in events:
            if not event.is_set():
                await event.wait()
        return True
    return False
