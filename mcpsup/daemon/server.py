"""The daemon that `connect` starts. Each client hands it the ends of two pipes."""

import contextlib
import math
import os
import secrets
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import attrs
import trio

from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.config.selection import named_servers
from mcpsup.control import config_identity, sockets
from mcpsup.control.config_identity import AGAIN, SHUTDOWN, WELCOME
from mcpsup.control.instance import Instance
from mcpsup.daemon import succession
from mcpsup.daemon.replay import DaemonView
from mcpsup.daemon.sharing import Dependencies, Origin
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import CatalogChanged, StateChanged
from mcpsup.observe.states import State
from mcpsup.observe.streams import Broadcast, EventStream
from mcpsup.platform import daemons, local_sockets
from mcpsup.platform.guardian import NamedPipe
from mcpsup.protocol import translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.stdio import StdioPeer
from mcpsup.supervision.caller import Client
from mcpsup.transports.launcher import open_launcher

_FIRST_CLIENT: Final = 5
_LAST_ANSWERS: Final = 0.1


@attrs.define(eq=False)
class _Peer:
    """One `connect` process, as the daemon sees it."""

    stream: local_sockets.Stream
    origin: Origin | None = None  # once it has greeted
    only: Sequence[str] = ()
    client: Client | None = None
    session: Session | None = None
    leaving: trio.Event = attrs.Factory(trio.Event)

    def dismiss(self) -> None:
        """Its running calls may finish. The others are for the next daemon."""
        self.leaving.set()
        if self.session is not None:
            self.session.refuse_unsent()


class Daemon:
    """Serves one set of servers to every `connect` of a config, and exits after the last."""

    def __init__(self, config: Config, stop: trio.CancelScope, linger: float) -> None:
        self._config = config
        self._origin = Origin(dict(os.environ), os.path.realpath("."))
        self._dependencies = Dependencies().updated(config)
        self._stop = stop
        self._linger = linger
        self._peers: set[_Peer] = set()
        self._has_hosted = False
        name = f"{config_identity.group_of(config)}-{secrets.token_hex(4)}.shared"
        self._socket = sockets.make_folder() / name

    async def run(self, lock: int) -> None:
        """`lock` keeps clients from starting a second daemon until this one listens."""
        with daemons.guarded(pipe := succession.guardian_pipe(self._socket)):
            await self._run(lock, pipe)

    async def _run(self, lock: int, pipe: Path) -> None:
        broadcast = Broadcast()
        launcher = partial(
            open_launcher,
            guardian_pipe=NamedPipe(pipe, succession.taken_pipe(pipe), self._stop.cancel),
        )
        instance = Instance(
            self._config,
            broadcast,
            "shared",
            self._shut_down,
            self._read,
            open_launcher=launcher,
            hosts=lambda: sorted(peer.client.name for peer in self._peers if peer.client),
        )
        async with open_plain_nursery() as nursery:
            nursery.start_soon(self._announce_first_listings, broadcast.subscribe("info"))
            async with instance.open(None) as gateway:
                view = DaemonView(gateway)
                with self._stop:
                    async with open_plain_nursery() as accepting:
                        await accepting.start(
                            local_sockets.serve,
                            self._socket,
                            lambda stream: nursery.start_soon(self._serve, view, _Peer(stream)),
                        )
                        daemons.release(lock)
                        self._stop.deadline = trio.current_time() + max(self._linger, _FIRST_CLIENT)
                for peer in self._peers:
                    peer.dismiss()
            await trio.sleep(_LAST_ANSWERS)
            nursery.cancel_scope.cancel()

    async def _announce_first_listings(self, events: EventStream) -> None:
        """Tools from a saved catalog are not marked as repeatable, until a process lists them."""
        listed = set()
        async for event in events:
            is_ready = isinstance(event, StateChanged) and event.state is State.READY
            if is_ready and event.server not in listed:
                listed.add(event.server)
                for session in filter(None, (peer.session for peer in self._peers)):
                    session.on_catalog_changed(CatalogChanged(server=event.server, kind="tools"))

    def _shut_down(self) -> None:
        for peer in self._peers:
            _tell(peer, SHUTDOWN)
        self._stop.cancel()

    def _read(self, config: Config) -> Config:
        """Clients that differ in something which has come to matter must find another daemon."""
        self._dependencies = self._dependencies.updated(config := reread(config))
        for peer in self._peers:
            if not self._suits(peer, config):
                peer.dismiss()
        return config

    def _suits(self, peer: _Peer, config: Config) -> bool:
        only = named_servers(config, peer.only) if peer.only else None
        return peer.origin is not None and self._dependencies.agree(peer.origin, self._origin, only)

    async def _serve(self, view: View, peer: _Peer) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(local_sockets.close, peer.stream)
            try:
                greeting, fds = await daemons.take_over(peer.stream, stack)
            except OSError:
                return
            hello = await sockets.Channel(peer.stream).receive() or {}
            if len(fds) != 2 or "environment" not in hello:
                return
            peer.origin = Origin(as_object(hello["environment"]), hello["folder"])
            peer.only = hello["only"]
            is_welcome = self._suits(peer, view.gateway.servers.config)
            is_replaced = not is_welcome and peer.origin.folder == self._origin.folder
            if is_replaced and self._has_hosted and not self._peers:
                self._stop.cancel()  # its servers would only linger beside the next daemon's
            if self._stop.cancel_called:
                self._socket.unlink(missing_ok=True)  # before the client looks for what to wait for
            elif is_welcome:
                stack.enter_context(self._hosting(peer))
                only = named_servers(view.gateway.servers.config, hello["only"])
                view = attrs.evolve(view, only=only if hello["only"] else None)
                peer.client = Client(revived=greeting == AGAIN)
                await self._converse(view, peer, peer.client, StdioPeer(*fds))

    async def _converse(self, view: View, peer: _Peer, client: Client, stdio: StdioPeer) -> None:
        def send(message: Json) -> None:
            # `connect` settles the calls that our own end cuts off, since it can replay a read.
            is_ending = peer.leaving.is_set() and self._stop.cancel_called
            if not (is_ending and message and _is_cut_off(message)):
                stdio.send(message)

        async def read() -> None:
            """Also while it leaves, since probes, cancellations and answers still come."""
            await stdio.read(session, view.gateway.servers.config.max_request_size, send)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            session = peer.session = Session(view, client, stdio.send, nursery)
            with contextlib.closing(session):
                nursery.start_soon(stdio.write, nursery.cancel_scope)
                nursery.start_soon(read)
                await peer.leaving.wait()
                await session.drained()
                await stdio.drained()
                if self._stop.cancel_called:  # or the next daemon's servers would run beside ours
                    await trio.sleep_forever()
            nursery.cancel_scope.cancel()

    @contextlib.contextmanager
    def _hosting(self, peer: _Peer) -> Iterator[None]:
        self._peers.add(peer)
        self._has_hosted = True
        self._stop.deadline = math.inf
        _tell(peer, WELCOME)
        try:
            yield
        finally:
            self._peers.remove(peer)
            if not self._peers:
                self._stop.deadline = trio.current_time() + self._linger


def _tell(peer: _Peer, word: bytes) -> None:
    with contextlib.suppress(OSError):
        daemons.tell(peer.stream, word)


def _is_cut_off(answer: Json) -> bool:
    meta = as_object(as_object(answer.get("result")).get("_meta"))
    failure = meta.get(translate.FAILURE) or as_object(answer.get("error")).get("data")
    return as_object(failure).get("kind") == "outcome_unknown"
