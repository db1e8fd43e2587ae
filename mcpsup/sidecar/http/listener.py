"""Accepting connections, and draining them at the end."""

import contextlib
import math
import os
import socket
import ssl
from typing import Final

import attrs
import trio

from mcpsup.addresses import is_loopback
from mcpsup.errors import ConfigError, Error, ServerError
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import Listening
from mcpsup.platform import own_process
from mcpsup.platform.peers import PeerLookup
from mcpsup.protocol import codec, messages, revisions, translate
from mcpsup.routing.gateway import OpenGateway
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import HEAD_WAIT, IDLE_WAIT, HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused
from mcpsup.sidecar.http.guard import AccessGuard
from mcpsup.sidecar.http.routes import route
from mcpsup.sidecar.http.session_ids import signing_key
from mcpsup.sidecar.http.sessions import HttpSessionStore
from mcpsup.sidecar.http.timeouts import Timeouts
from mcpsup.transports.base import internal_failure

MAX_CONNECTIONS: Final = 4096
_OWN_DESCRIPTORS: Final = 64
_SERVERS_DESCRIPTORS: Final = 12  # for each: a process, and one that is starting
# A request may already be on its way over an idle connection when the drain begins.
_IDLE_DURING_DRAIN: Final = 0.25
_LAST_ANSWERS: Final = 1
# A peer that acknowledges nothing for this long has gone. Quiet streams send keep-alives.
UNACKNOWLEDGED_FOR: Final = 120


@attrs.frozen(kw_only=True)
class ListenOptions:
    """Where to listen and whom to let in, as given to `mcpsup serve --listen`."""

    host: str
    port: int
    allow_hosts: tuple[str, ...] = ()
    allow_origins: tuple[str, ...] = ()
    allow_any_user: bool = False
    tls_cert: str | None = None
    tls_key: str | None = None
    drain_timeout: float = 25


async def serve_http(
    open_gateway: OpenGateway,
    stop: trio.CancelScope,
    server: str | None,
    options: ListenOptions,
) -> None:
    """Serve until `stop` is cancelled, then let the calls in flight finish."""
    guard, tls = _guard(options), _tls_context(options)
    with contextlib.ExitStack() as sockets, contextlib.ExitStack() as lookup:
        listeners = await _listen(options)
        for listener in listeners:
            sockets.enter_context(listener.socket)
        if not (guard.token or options.allow_any_user):
            peers = lookup.enter_context(contextlib.closing(_peer_lookup(listeners[0])))
            guard = attrs.evolve(guard, peers=peers)
        async with open_plain_nursery() as nursery:
            async with open_gateway(None) as gateway:
                key = await signing_key(lambda message: gateway.warn(None, message))
                app = HttpApp(
                    gateway, View(gateway, server), guard, HttpSessionStore(key, nursery), nursery
                )
                connections = _ConnectionServer(app, tls)
                with stop:
                    async with open_plain_nursery() as accepting:
                        for listener in listeners:
                            url = _url(listener, secure=tls is not None)
                            gateway.broadcast.publish(Listening(url=url))
                            accepting.start_soon(connections.accept, listener)
                for listener in listeners:
                    connections.accept_backlog(listener)
                sockets.close()
                with trio.move_on_after(options.drain_timeout):
                    await connections.drain()
            # Calls that the servers' stop has cut off still get their answer.
            with trio.move_on_after(_LAST_ANSWERS):
                await connections.drain()
            nursery.cancel_scope.cancel()


class _ConnectionServer:
    """Runs a task for each accepted connection, limits their number, and drains them at a stop."""

    def __init__(self, app: HttpApp, tls: ssl.SSLContext | None) -> None:
        self._app = app
        self._tls = tls
        self._count = 0
        self._idle: dict[trio.CancelScope, None] = {}  # longest idle first
        self._idle_timeouts = Timeouts(IDLE_WAIT, app.nursery)
        self._one_closed = trio.Event()

    async def accept(self, listener: trio.SocketListener) -> None:
        while True:
            try:
                stream = await listener.accept()
            except OSError as error:  # out of descriptors, for now
                self._app.gateway.warn(None, f"cannot accept a connection: {error.strerror}")
                await trio.sleep(0.1)
                continue
            self._admit(stream)

    def accept_backlog(self, listener: trio.SocketListener) -> None:
        """Take the connections that wait in the kernel, which closing the port would reset.

        Their clients may have sent a request, and could not tell that it never ran.
        """
        port = listener.socket
        with (
            contextlib.suppress(OSError),  # none is left
            socket.fromfd(port.fileno(), port.family, port.type) as plain,
        ):
            plain.setblocking(False)
            for _ in range(MAX_CONNECTIONS):
                self._admit(trio.SocketStream(trio.socket.from_stdlib_socket(plain.accept()[0])))

    async def drain(self) -> None:
        self._app.draining.set()
        for scope in self._idle:
            scope.deadline = trio.current_time() + _IDLE_DURING_DRAIN
        while self._count:
            self._one_closed = trio.Event()
            await self._one_closed.wait()
        await self._app.sessions.drained()
        for view in [self._app.main, *self._app.views.values()]:
            await view.tasks.drained(None)

    def _admit(self, stream: trio.SocketStream) -> None:
        self._count += 1
        most = self._most_connections()
        is_full = self._count > most and not self._close_one_idle()
        if self._count > most + most // 8:  # too many even to refuse
            self._count -= 1
            stream.socket.close()
        else:
            self._app.nursery.start_soon(self._serve, stream, is_full)

    def _most_connections(self) -> int:
        """Servers must be left the descriptors that they need, also for a restart."""
        limit = own_process.descriptor_limit()
        spare = (
            limit - _OWN_DESCRIPTORS - _SERVERS_DESCRIPTORS * self._app.gateway.servers.child_count
        )
        return int(min(MAX_CONNECTIONS, max(spare * 8 / 9, limit / 8)))

    def _close_one_idle(self) -> bool:
        if scope := next(iter(self._idle), None):
            del self._idle[scope]
            scope.cancel()
        return scope is not None

    async def _serve(self, plain: trio.SocketStream, is_full: bool) -> None:
        stream = (
            plain
            if self._tls is None
            else trio.SSLStream(plain, self._tls, server_side=True, https_compatible=True)
        )
        try:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if option := getattr(socket, "TCP_USER_TIMEOUT", None):
                with contextlib.suppress(OSError):  # some sandboxes lack it
                    plain.setsockopt(socket.IPPROTO_TCP, option, UNACKNOWLEDGED_FOR * 1000)
            await self._serve_requests(
                HttpConnection(stream, await self._app.guard.identify(plain.socket)), is_full
            )
        except (ClientDisconnected, OSError):
            pass
        except Exception as error:  # one client's trouble is no other's
            self._app.gateway.warn(
                None, f"dropped a connection after {internal_failure(error).cause}"
            )
        finally:
            plain.socket.close()
            self._count -= 1
            self._one_closed.set()

    async def _serve_requests(self, connection: HttpConnection, is_full: bool) -> None:
        with trio.CancelScope() as idling:
            await self._take_requests(connection, idling, is_full)

    async def _take_requests(
        self, connection: HttpConnection, idling: trio.CancelScope, is_full: bool
    ) -> None:
        patience = _IDLE_DURING_DRAIN if self._app.draining.is_set() else HEAD_WAIT
        while await self._has_request(connection, idling, patience):
            try:
                head = await connection.read_head()
                if self._app.draining.is_set() or is_full:
                    connection.extra_headers["connection"] = "close"
                if is_full:
                    raise RequestRefused(
                        503, "there are too many connections", {"retry-after": "1"}
                    )
                await route(self._app, connection, head)
            except RequestRefused as refusal:
                error = ServerError(messages.INVALID_REQUEST, str(refusal))
                body = codec.encode(translate.error(None, error, revisions.MODERN))
                await connection.respond(refusal.status, body, refusal.headers)
                await connection.linger()
            if not connection.reuse():
                return
            patience = _IDLE_DURING_DRAIN if self._app.draining.is_set() else IDLE_WAIT

    async def _has_request(
        self, connection: HttpConnection, idling: trio.CancelScope, patience: float
    ) -> bool:
        self._idle[idling] = None
        if patience == IDLE_WAIT:  # as after each request, so it must be cheap
            self._idle_timeouts.start(idling.cancel)
        else:
            idling.deadline = trio.current_time() + patience
        try:
            await connection.wait_for_request()
        finally:
            self._idle.pop(idling, None)
            self._idle_timeouts.stop(idling.cancel)
        if idling.deadline != math.inf:
            idling.deadline = math.inf
        return not idling.cancel_called


def _guard(options: ListenOptions) -> AccessGuard:
    token, on_loopback = os.environ.get("MCPSUP_TOKEN", "").strip(), is_loopback(options.host)
    if not token and not on_loopback:
        raise ConfigError(
            f"anyone who can reach {options.host} could run your tools. "
            "Set MCPSUP_TOKEN to the bearer token that clients must send."
        )
    return AccessGuard(token, on_loopback, options.allow_hosts, options.allow_origins)


def _peer_lookup(listener: trio.SocketListener) -> PeerLookup:
    try:
        return PeerLookup(listener.socket)
    except OSError as error:
        raise ConfigError(
            f"this system cannot say which account a client runs as ({error.strerror or error}), "
            "so any account could run your tools. Set MCPSUP_TOKEN to the bearer token that "
            "clients must send, or pass --allow-any-user to serve every account on this machine."
        ) from None


def _tls_context(options: ListenOptions) -> ssl.SSLContext | None:
    if options.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With a password, even an empty one, OpenSSL does not prompt for an encrypted key's.
        context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError as error:
        raise ConfigError(f"the TLS certificate or key cannot be loaded: {error}") from None
    return context


async def _listen(options: ListenOptions) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(options.port, host=options.host)
    except OSError as error:
        raise Error(f"cannot listen on {options.host}:{options.port}: {error.strerror}") from None


def _url(listener: trio.SocketListener, *, secure: bool) -> str:
    host, port = listener.socket.getsockname()[:2]
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/mcp"
