"""What a connection needs from a transport, and how a transport reports its end."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Final, Literal, Protocol

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import Message

_STDERR_LINES_IN_TEXT: Final = 10

Stream = Literal["stdout", "stderr"]


@attrs.frozen(kw_only=True)
class Failure:
    """Why a server ended or could not start, the evidence, and what to do.

    Its text is safe to print, and known secrets have been taken out.
    """

    cause: str
    remedy: str = ""
    executable: str | None = None
    folder: str | None = None
    exit_status: int | None = None
    signal: str | None = None
    stderr: tuple[str, ...] = ()
    stray_stdout: tuple[str, ...] = ()

    def __str__(self) -> str:
        evidence = [f"stderr: {line}" for line in self.stderr[-_STDERR_LINES_IN_TEXT:]]
        return "\n  ".join(filter(None, [self.cause, *evidence, self.remedy]))


class LaunchFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class Receiver(Protocol):
    """Where a transport delivers. None of these may block."""

    def on_message(self, message: Message) -> bool:
        """Take a message, and say whether it was one."""

    def on_output(self, stream: Stream, line: str) -> None:
        """Take a line that is not protocol."""

    def on_drained(self) -> None:
        """The backlog is gone."""

    def warn(self, message: str) -> None: ...


class Transport(Protocol):
    """One generation of a server, as a way to exchange messages."""

    @property
    def pid(self) -> int | None: ...

    @property
    def backlog(self) -> int:
        """How many messages are waiting for the server to make room."""

    @property
    def stray_stdout(self) -> tuple[str, ...]:
        """The first lines that were not messages."""

    def redact(self, text: str) -> str:
        """`text` without the secrets that this server was given."""

    def send(self, message: Json) -> int:
        """Queue a message, without blocking, and return a receipt for `was_read`."""

    def was_read(self, receipt: int) -> bool:
        """Whether the server may have read that message. Once `run` returns, False is proof."""

    async def run(self) -> Failure:
        """Deliver messages until the server is gone, and say how it went."""

    def stop(self, *, gently: bool) -> None:
        """Make `run` end the server. Without `gently`, it is not waited for to leave by itself."""


# Starts a server, or raises LaunchFailed. Leaving the context leaves nothing of it.
Launcher = Callable[[ServerConfig, Receiver], AbstractAsyncContextManager[Transport]]
