"""Making a setup call on one connection, and saying why it failed."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Final

import trio
from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.config.model import ServerConfig
from mcpsup.errors import Error
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.supervision.call import Timeout
from mcpsup.supervision.setup.setup_secrets import without_values
from mcpsup.text import quoted, seconds, shorten
from mcpsup.transports.base import Unanswered

_QUOTED: Final = 2000  # characters of a server's error


class SetupCallFailed(Error):
    """A setup call did not succeed. Its text holds none of the call's arguments."""

    def __init__(
        self, tool: str, problem: str, remedy: str = "", unanswered: str | None = None
    ) -> None:
        super().__init__(tool, problem, remedy, unanswered)
        self.tool = tool
        self.problem = problem
        self.remedy = remedy  # if it is not the arguments that need a look
        self.unanswered = unanswered  # the kind of failure, if it was the transport's

    def __str__(self) -> str:
        return f"{quoted(self.tool)} {self.problem}"


class _OpenCall(Struct, eq=False):
    tool: str
    exchange: Exchange
    timeout: Timeout
    done: trio.Event
    failure: SetupCallFailed | None = None


class SetupCalls:
    """The setup calls that are open on one connection. No client waits for them, or can be asked.

    `is_busy()` says whether the server has clients' calls, behind which a setup call may wait.
    """

    def __init__(self, is_busy: Callable[[], object]) -> None:
        self._connection: Connection | None = None
        self._is_busy = is_busy
        self._open: dict[_OpenCall, None] = {}
        self._holds = 0
        self.pid: int | None = None

    def open(self, connection: Connection) -> None:
        self._connection, self.pid = connection, connection.transport.pid

    async def until_none(self) -> None:
        while call := next((one for one in self._open if not one.done.is_set()), None):
            await call.done.wait()

    def work(self) -> dict[int, float]:
        """Their deadlines by id, for the health monitor."""
        return {
            one.exchange.id: one.timeout.limit if self._holds else one.timeout.deadline
            for one in self._open
        }

    async def make(
        self,
        tool: str,
        arguments: Any,
        config: ServerConfig,
        *,
        as_task: bool,
        log_level: str | None,
        at_least: float = 0,
    ) -> Json:
        """Returns the result, which may be `isError`. `at_least` lengthens its timeout."""
        if (connection := self._connection) is None:
            raise SetupCallFailed(tool, "did not run, since this process has ended")
        key = "timeout" if config.timeout < config.connect_timeout else "connectTimeout"
        patience, now = (
            max(min(config.timeout, config.connect_timeout), at_least),
            trio.current_time(),
        )
        timeout = Timeout(patience, now + max(config.max_timeout, patience), now + patience)
        done, as_task = trio.Event(), as_task and connection.takes_task_param
        exchange = Exchange(
            "tools/call",
            {"name": tool, "arguments": arguments, **({"task": {}} if as_task else {})},
            lambda _: done.set(),
            lambda *_: timeout.renew(),
            log_level=log_level,
            on_task=ignore,
            asks_for_task=as_task,
            offers_tasks=True,
            longest_pause=patience / 2,
        )
        call = _OpenCall(tool, exchange, timeout, done)
        connection.start(exchange)
        self._open[call] = None
        try:
            await self._wait(call)
        finally:
            del self._open[call]
            is_late = not done.is_set()
            done.set()
            if self._connection is not None:
                connection.abandon(exchange, reason="the setup has given it up")
        if is_late:
            waited = seconds(trio.current_time() - now)
            advice = f'If it needs longer, raise "{key}".'
            raise SetupCallFailed(tool, f"gave no answer in {waited}", advice)
        if call.failure is not None:
            raise call.failure
        if (error := exchange.error) is not None:
            kind = error.kind if isinstance(error, Unanswered) else None
            raise SetupCallFailed(tool, f"failed: {_said(str(error), arguments)}", "", kind)
        return exchange.result

    async def _wait(self, call: _OpenCall) -> None:
        timeout = call.timeout
        while not call.done.is_set() and trio.current_time() < timeout.deadline:
            was_busy = self._is_busy()
            with trio.move_on_at(timeout.deadline):
                await call.done.wait()
            if self._holds or was_busy:
                timeout.renew()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """While the server waits for a client's roots, the time of its calls does not run."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            for call in self._open:
                call.timeout.renew()

    def is_own(self, about: Exchange | None) -> bool:
        """Whether a server's message is caused by one of these calls, as far as can be told."""
        return bool(self._concerned(about))

    def fail_for_question(self, method: str, about: Exchange | None) -> bool:
        advice = "Give it arguments with which it need not ask."
        for call in (calls := self._concerned(about)):
            problem = f"asked a question ({method}), which nobody can answer during setup"
            call.failure = SetupCallFailed(call.tool, problem, advice)
            call.done.set()
        return bool(calls)

    def close(self) -> None:
        """For the calls that a callback makes from other tasks."""
        self._connection = None
        for call in self._open:
            call.failure = SetupCallFailed(call.tool, "was cut off, since this process has ended")
            call.done.set()

    def _concerned(self, about: Exchange | None) -> list[_OpenCall]:
        if about is None:
            return list(self._open) if self._open and not self._is_busy() else []
        return [one for one in self._open if one.exchange is about]


def check(tool: str, arguments: Any, result: Json) -> None:
    """Raises SetupCallFailed for a result that is an error."""
    if result.get("isError"):
        blocks = codec.as_list(result.get("content"), 16)
        texts = (codec.as_scalar(codec.as_object(one).get("text")) for one in blocks)
        text = " ".join(one for one in texts if isinstance(one, str))
        raise SetupCallFailed(tool, f"reported an error: {_said(text, arguments) or 'no text'}")


def _said(text: str, arguments: Any) -> str:
    return " ".join(without_values(shorten(text, _QUOTED), arguments).split())
