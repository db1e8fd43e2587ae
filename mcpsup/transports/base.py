"""What a connection needs from a transport, and how a transport reports its end."""

import traceback
from contextlib import AbstractAsyncContextManager
from pathlib import PurePath
from typing import Final, Literal, Protocol, runtime_checkable

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.config.placeholders import Values
from mcpsup.errors import FailureKind
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import Message, RequestId

_STDERR_LINES_IN_TEXT: Final = 10

UrlType = Literal["http", "sse", "ws"]
Stream = Literal["stdout", "stderr"]


@attrs.frozen(kw_only=True)
class CallInFlight:
    """A call that a server had not answered when it ended. It has no arguments, and no URI."""

    method: str
    tool: str | None  # of a `tools/call`, by the server's own name
    age: float  # seconds since it was sent
    call: int  # its id, as in the events


@attrs.frozen(kw_only=True)
class Failure:
    """Why a server ended or could not start, the evidence, and what to do.

    Its text is safe to print, and known secrets have been taken out. That text is given to
    callers, so it leaves out `calls`, which may be other clients'.
    """

    cause: str
    remedy: str = ""
    executable: str | None = None
    folder: str | None = None
    exit_status: int | None = None
    signal: str | None = None
    stderr: tuple[str, ...] = ()
    stray_stdout: tuple[str, ...] = ()
    calls: tuple[CallInFlight, ...] = ()  # the oldest 20

    def __str__(self) -> str:
        evidence = [f"stderr: {line}" for line in self.stderr[-_STDERR_LINES_IN_TEXT:]]
        return "\n  ".join(filter(None, [self.cause, *evidence, self.remedy]))


class LaunchFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class LoginNeeded(Failure):
    """No restart can help until someone has logged in."""


class SessionLost(Failure):
    """The server is well, and only wants a new handshake."""


class WrongTransport(Failure):
    """The next launch will try another way to reach the server."""


class NeverListened(Failure):
    """A local server has not opened its port, which explains whatever else was not done."""


class ProcessGone(Failure):
    """A guest's connection has ended for a reason that the process's owner finds and reports."""


class Unanswered(Exception):
    """One request will get no usable answer, though the connection goes on."""

    def __init__(self, kind: FailureKind, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after  # the pause that the server asks for before a replay


class BrokenOff(Unanswered):
    """A request's own connection has ended before its answer."""

    def __init__(self, message: str) -> None:
        super().__init__("outcome_unknown", message)


class Receiver(Protocol):
    """Where a transport delivers. None of these may block."""

    def on_message(self, message: Message, related: RequestId | None = None) -> bool:
        """Take a message, and say whether it was one. It may have come on a request's stream."""

    def on_unanswered(self, id: RequestId, error: Unanswered) -> None: ...

    def on_life(self) -> None:
        """The server has shown that it is there, though not with a message."""

    def on_output(self, stream: Stream, line: str) -> None:
        """Take a line that is not protocol."""

    def on_drained(self) -> None:
        """The backlog is gone."""

    def warn(self, message: str) -> None: ...


class Transport(Protocol):
    """A way to exchange messages with one process of a server, or over one connection to it."""

    @property
    def pid(self) -> int | None: ...

    @property
    def marker(self) -> str | None:
        """The variable by which processes that outlive the server can be told."""

    @property
    def has_session(self) -> bool:
        """Whether the server can tell that its requests belong together, and so keep state."""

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

    def withdraw(self, receipt: int) -> bool:
        """Give up on a request. True if the server has not read it, and now never will."""

    def take_back(self, receipt: int) -> bool:
        """Keep a request from the server, at any cost. False, and no change, if it is too late."""

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        """Of a fresh listing, the tools that can be called this way."""

    async def memory(self) -> int:
        """The bytes that its processes use, as far as they are on this machine."""

    async def run(self) -> Failure:
        """Deliver messages until the server is gone, and say how it went."""

    def stop(self, *, gently: bool) -> None:
        """Make `run` end the server. Without `gently`, it is not waited for to leave by itself."""


@runtime_checkable
class HoldsTokens(Protocol):
    """A transport that may have secrets from a login, which are not in its server's config."""

    @property
    def tokens(self) -> tuple[str, ...]: ...


@runtime_checkable
class ReachesUrl(Protocol):
    """A transport to a URL, which may be of another `type` than the one that was tried first."""

    @property
    def type(self) -> UrlType: ...


class Launcher(Protocol):
    def __call__(
        self, config: ServerConfig, receiver: Receiver
    ) -> AbstractAsyncContextManager[Transport]:
        """Start or reach a server, or raise LaunchFailed. Leaving the context leaves nothing."""

    def obstacle(self, config: ServerConfig) -> Failure | None:
        """Why it is sure not to start, as far as can be told without trying."""

    def login_stamp(self, config: ServerConfig) -> object:
        """Something that changes when anyone logs in to this server."""


@runtime_checkable
class FetchesSecrets(Protocol):
    """A launcher of servers that come from a config, which may have `secrets`."""

    async def fetch_secrets(self, config: ServerConfig) -> Values:
        """Within its `connectTimeout`, or it raises LaunchFailed."""

    def forget_secrets(self, config: ServerConfig) -> None:
        """Have them fetched anew for its next start."""


def internal_failure(error: BaseException) -> Failure:
    """A bug of ours. It names the place but not the error's text, which may quote a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{PurePath(frame.filename).name}:{frame.lineno}"
    return Failure(
        cause=f"an error inside mcpsup: {type(error).__name__} at {where}",
        remedy="Please report this as a bug.",
    )
