"""Running a short command for its output, under the guardian as a server is."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Final, cast

import trio
from msgspec import Struct

from mcpsup.config.model import ServerConfig
from mcpsup.platform import pipes
from mcpsup.platform.guardian import Guardian
from mcpsup.transports.base import Failure, Receiver, Stream
from mcpsup.transports.local.launch import NewTransport, ProcessLauncher
from mcpsup.transports.local.output import Output
from mcpsup.transports.local.stdio import Pipes

if TYPE_CHECKING:
    from mcpsup.platform.process_tree import ProcessTree

MAX_OUTPUT: Final = 64 * 1024


class Outcome(Struct, frozen=True):
    status: int | None  # negative for a signal
    stdout: bytes  # longer than MAX_OUTPUT if the command was ended for that
    stderr: tuple[str, ...]  # its last lines, without the secrets that were known before


class _Unheard:
    """Nothing that the command prints goes to the log, since any of it may be the secret."""

    def on_output(self, stream: Stream, line: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass


class _Run:
    """One process of a command, in the place that a server's transport has."""

    def __init__(
        self,
        config: ServerConfig,
        receiver: Receiver,
        tree: "ProcessTree",
        ends: Pipes,
        output: Output,
        place: Failure,
    ) -> None:
        self._tree = tree
        self._ends = ends
        self._output = output
        self._stdout = b""

    async def finish(self, stdin: bytes) -> Outcome:
        """Wait for its exit, not for the end of its output: an agent that it starts holds that."""
        async with trio.open_nursery() as nursery:
            self._give(stdin, nursery)
            nursery.start_soon(self._read_stdout, nursery.cancel_scope)
            nursery.start_soon(self._read_stderr)
            await self._tree.leader.wait_exit()
            nursery.cancel_scope.cancel()
        status = await self._tree.end()
        self._stdout += pipes.read_waiting(self._ends.stdout.reading)
        self._output.on_stderr(pipes.read_waiting(self._ends.stderr.reading))
        return Outcome(status, self._stdout, self._output.stderr_tail)

    def _give(self, data: bytes, nursery: trio.Nursery) -> None:
        """A command that asks a question on stdin gets the end of its input, and does not wait."""
        pipe = self._ends.stdin
        if not data:
            pipe.close(pipe.writing)
            return
        writer = pipes.PipeWriter(pipe.writing)
        writer.write(data)
        nursery.start_soon(writer.run, lambda: None)

    async def _read_stdout(self, running: trio.CancelScope) -> None:
        while chunk := await pipes.read_chunk(self._ends.stdout.reading):
            self._stdout += chunk
            if len(self._stdout) > MAX_OUTPUT:
                running.cancel()
                return

    async def _read_stderr(self) -> None:
        while chunk := await pipes.read_chunk(self._ends.stderr.reading):
            self._output.on_stderr(chunk)


async def run(
    guardian: Guardian,
    command: Sequence[str],
    *,
    folder: str = "",
    env: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> Outcome:
    """Raises LaunchFailed. However this ends, the command's process group has ended.

    It gets our environment, which has a password manager's session. `variables` are to be masked.
    """
    config = ServerConfig(
        name="",
        command=command[0],
        args=tuple(command[1:]),
        cwd=folder,
        env=env or {},
        inherit_env=True,
        variables=variables or {},
    )
    launch = ProcessLauncher(guardian, cast("NewTransport", _Run))
    async with launch(config, cast("Receiver", _Unheard())) as process:
        return await cast("_Run", process).finish(stdin)
