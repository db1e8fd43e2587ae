"""One connection to a local HTTP server, which ends when its process does."""

from typing import Final

import attrs
import trio

from mcpsup.platform import ports
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import RequestId
from mcpsup.text import seconds
from mcpsup.transports.base import (
    BrokenOff,
    Failure,
    NeverListened,
    Receiver,
    SessionLost,
    Unanswered,
    WrongTransport,
)
from mcpsup.transports.local.stdio import within
from mcpsup.transports.local_http.server import LocalServer
from mcpsup.transports.remote.base import STOPPED, RemoteTransport

# A dying process closes its connections a moment before it exits.
_EXIT_GRACE: Final = 0.5
_KILL_WAIT: Final = 5
_MOMENT: Final = 0.1
_NAMED_ADDRESSES: Final = 4


class LocalHttpTransport:
    """Joins a remote transport to the process that it talks to, and says which of them failed.

    It is that transport's receiver, and the guard of its connections.
    """

    stray_stdout = ()  # whatever it prints there is in order
    _nursery: trio.Nursery

    def __init__(self, server: LocalServer, receiver: Receiver) -> None:
        self._server = server
        self._process = server.process
        self._port = server.port
        self._receiver = receiver
        self.on_message, self.on_life = receiver.on_message, receiver.on_life
        self.on_output, self.on_drained = receiver.on_output, receiver.on_drained
        self.warn = receiver.warn
        self.tree = self._process.tree
        self.pid: int | None = self._process.pid
        self.keeps_process = False  # for the next connection
        self._began = trio.current_time()
        self._listening = trio.Event()
        self._stranger: Failure | None = None
        self._is_stopped = False
        self._cut_off = trio.Event()  # the process is to end now, whatever is in flight
        self._broken: dict[RequestId, Unanswered] = {}

    def join(self, remote: RemoteTransport) -> None:
        self._remote, self.type = remote, remote.type
        self.send, self.was_read = remote.send, remote.was_read
        self.withdraw, self.take_back = remote.withdraw, remote.take_back
        self.http = getattr(remote, "http", None)

    @property
    def marker(self) -> str | None:
        return None if self.keeps_process else self._process.marker

    @property
    def has_session(self) -> bool:
        return self._remote.has_session

    @property
    def backlog(self) -> int:
        return self._remote.backlog

    @property
    def tokens(self) -> tuple[str, ...]:
        return self._remote.tokens

    def redact(self, text: str) -> str:
        return self._process.redact(self._remote.redact(text))

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return self._remote.accept_tools(tools)

    async def memory(self) -> int:
        return await self._process.memory()

    def stop(self, *, gently: bool) -> None:
        self._is_stopped = True
        if gently or not self._listening.is_set():
            self._remote.stop(gently=gently)
        else:
            self._cut_off.set()

    async def run(self) -> Failure:
        async with trio.open_nursery() as self._nursery:
            for watch in (self._await_port, self._await_exit, self._await_cut_off):
                self._nursery.start_soon(watch)
            ending = await self._remote.run()
            self._nursery.cancel_scope.cancel()
        return await self._conclude(ending)

    async def _conclude(self, ending: Failure) -> Failure:
        verdict = await self._judge(ending)
        if verdict is not None and not self._is_stopped:
            self._pass_on_all()
        if not self.keeps_process:
            self._server.stop()
            await self._server.ended.wait()
        return self._process.with_evidence(verdict or await self._explain_exit())

    # Its connections.

    async def before_connecting(self) -> None:
        await self._listening.wait()

    async def check_peer(self, host: str) -> None:
        if not await self._port.is_ours(host):
            raise OSError("its port has changed hands")

    def before_sending(self) -> None:
        if self._is_dying():
            raise OSError("its process is being killed")

    def _is_dying(self) -> bool:
        holders = self._port.holders if len(self._port.holders) == 1 else ()  # not one of a pool
        return any(map(ports.is_being_killed, {self._process.pid, *holders}))

    def on_unanswered(self, id: RequestId, error: Unanswered) -> None:
        """If the process has died, that is the better explanation for a connection that broke."""
        if isinstance(error, BrokenOff):
            self._broken[id] = error
            self._nursery.start_soon(self._pass_on_unless_exited, id)
        else:
            self._receiver.on_unanswered(id, error)

    async def _pass_on_unless_exited(self, id: RequestId) -> None:
        if not (await within(_EXIT_GRACE, self._process.exited) or self._is_stopped):
            self._pass_on(id)

    def _pass_on_all(self) -> None:
        for id in list(self._broken):
            self._pass_on(id)

    def _pass_on(self, id: RequestId) -> None:
        if error := self._broken.pop(id, None):
            self._receiver.on_unanswered(id, error)

    # What ends it.

    async def _await_port(self) -> None:
        self._stranger = await self._port.until_listening(self._process.pid, self.tree.marker)
        if self._stranger is not None:
            self._cut_off.set()
            return
        self._listening.set()
        if self._port.is_detached and not self.tree.ends_tree:
            self.warn(
                f"the process on {self._port.address} has left the group, and would keep the port "
                'after a stop. Set "killMode": "tree".'
            )

    async def _await_exit(self) -> None:
        await self._process.exited.wait()
        if self._server.config.type == "ws":  # its end would drop the answers that are unread
            await trio.sleep(_MOMENT)
        self._remote.end(Failure(cause="its process has exited"))

    async def _await_cut_off(self) -> None:
        await self._cut_off.wait()
        self._remote.end(attrs.evolve(STOPPED))  # a copy, so that it takes no leave
        if not self._process.exited.is_set():
            self._server.stop()

    async def _judge(self, ending: Failure) -> Failure | None:
        """Why the connection has ended, or None if the process's own end says that."""
        process, port = self._process, self._port
        if self._stranger is not None:
            return self._stranger
        if self._is_stopped:
            is_waiting = not (self._listening.is_set() or process.exited.is_set())
            return await self._never_listened() if is_waiting else None
        if await within(await self._time_to_exit(), process.exited):
            return None
        if not self._listening.is_set():
            return ending
        if not await port.is_ours():
            ending = await self._explain_port()
            if process.exited.is_set():
                return None
        is_well = isinstance(ending, SessionLost | WrongTransport)
        self.keeps_process = is_well and not self._is_stopped
        return ending

    async def _explain_port(self) -> Failure:
        """Its listener is gone, or has company, while its process lives."""
        port = self._port
        patience = 0 if await port.is_closed() else self._server.config.stop_timeout
        with trio.move_on_after(_EXIT_GRACE + patience):
            stranger = await port.until_listening(self._process.pid, self.tree.marker)
            return stranger or SessionLost(cause=f"it has opened {port.address} anew")
        remedy = "Its process was still there. See what it has printed."
        return Failure(cause=f"it no longer listens on {port.address}", remedy=remedy)

    async def _time_to_exit(self) -> float:
        if ports.is_being_killed(self._process.pid):
            return _KILL_WAIT
        return _MOMENT if await self._port.is_ours() and not self._is_dying() else _EXIT_GRACE

    async def _never_listened(self) -> Failure:
        waited = seconds(round(trio.current_time() - self._began, 1))
        remedy = 'Check that its arguments make it serve HTTP there, or raise "connectTimeout".'
        if others := await self._port.other_addresses(self._process.pid):
            named = ", ".join(others[:_NAMED_ADDRESSES])
            remedy = f'It listens on {named}. Correct "url", or its arguments.'
        cause = f"it was not listening on {self._port.address} after {waited}"
        return NeverListened(cause=cause, remedy=remedy)

    async def _explain_exit(self) -> Failure:
        failure = self._server.failure or STOPPED
        if self._listening.is_set() or self._is_stopped:
            return failure
        if taken := await self._port.occupant():
            cause = f"{failure.cause}, and {taken.cause}"
            failure = attrs.evolve(failure, cause=cause, remedy=taken.remedy)
        if failure.exit_status == 0:
            remedy = f"It must stay in the foreground, and serve HTTP on {self._port.address}."
            return attrs.evolve(failure, remedy=f"{remedy} {failure.remedy}".strip())
        return failure
