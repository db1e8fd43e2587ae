"""The port of a local server, and the check that keeps every request from a stranger on it.

A listener is trusted once it has been traced to the server's processes. Each new connection is then
checked before its first byte: if a trusted listener is still the only kind on the port, it has been
there all the while, and so it is what took the connection.
"""

import contextlib
from collections.abc import Callable
from typing import Final, TypeVar

import trio

from mcpsup.addresses import origin
from mcpsup.platform import ports
from mcpsup.platform.outgoing_sockets import withheld_from_forks
from mcpsup.platform.ports import Listener
from mcpsup.transports.base import Failure
from mcpsup.transports.local_http import ownership

T = TypeVar("T")

_POLL: Final = 0.01
_SLOW_POLL: Final = 0.1  # where each look is a scan of all processes
_STAYS_OPEN: Final = 0.25
_RELEASE_WAIT: Final = 2
_BROKEN: Final = (OSError, trio.BrokenResourceError)


class Port:
    """Knows which listeners on a URL's port belong to one process of a server."""

    def __init__(self, url: str) -> None:
        where = origin(url)
        assert where is not None and where[2] is not None
        host, self.number = where[1], where[2]
        self.address = joined(host, self.number)
        self._hosts = ("127.0.0.1", "::1") if host == "localhost" else (host,)
        self._trusted: set[Listener] = set()
        self._poll = _POLL
        self.holders: set[int] = set()  # the processes that had the trusted listeners
        self.is_detached = False  # a trusted listener's process has left the server's group

    async def occupant(self) -> Failure | None:
        """Who has the port, while the server has no process."""
        if found := await self._listeners():
            survey = await _in_thread(lambda: ports.survey(found, None))
            for listener in found & await self._listeners():
                return self.taken_by(ownership.describe(listener, survey))
        elif not ports.sees_all_accounts(self.number) and await self._accepts(stays_open=0):
            return self.taken_by("a process of another user")
        return None

    def taken_by(self, who: str) -> Failure:
        return Failure(
            cause=f"{self.address} is in use by {who}",
            remedy="Stop that, or choose another port. To use a server that is already running, "
            'give its "url" without a "command".',
        )

    async def until_listening(self, leader: int, marker: str) -> Failure | None:
        """Wait until the server listens, or else until a stranger does."""
        suspects: set[Listener] = set()
        while True:
            found = await self._listeners()
            if found and found <= self._trusted:
                return None
            if found:
                survey = await _in_thread(lambda: ports.survey(found, leader, marker))  # noqa: B023
                owners = {one: ownership.owner_of(one, survey) for one in found}
                strangers = {one for one in found if owners[one] == "stranger"}
                # A scan can miss a process that forks or exits meanwhile, so it takes two.
                for listener in strangers & suspects:
                    return self.taken_by(ownership.describe(listener, survey))
                suspects = strangers
                # An engine takes connections, and closes them, before its container listens.
                is_forwarded = "engine" in owners.values()
                if not strangers and (not is_forwarded or await self._accepts(_STAYS_OPEN)):
                    self._trusted, self.is_detached = found, "detached" in owners.values()
                    self.holders = {one.pid for some in survey.holders.values() for one in some}
                    return None
            await trio.sleep(_SLOW_POLL if found else self._poll)

    async def is_ours(self, peer: str | None = None) -> bool:
        """Whether only trusted listeners have the port, and one takes connections to `peer`."""
        found = await self._listeners(trusted_only=True)
        return found <= self._trusted and any(peer is None or one.takes(peer) for one in found)

    async def is_closed(self) -> bool:
        return not await self._listeners()

    async def other_addresses(self, leader: int) -> list[str]:
        """Where the server listens, for one that has not come to its port."""
        found = await _in_thread(lambda: ports.addresses_of_session(leader))
        return [joined(*address) for address in found]

    async def until_released(self) -> None:
        """A leader's children die a moment after it, and must not look like strangers."""
        with trio.move_on_after(_RELEASE_WAIT):
            while self._trusted and self._trusted & await self._listeners(trusted_only=True):
                await trio.sleep(_POLL)

    async def _listeners(self, *, trusted_only: bool = False) -> set[Listener]:
        """With `trusted_only`, a system that must scan for them scans only the known processes."""
        found = ports.all_listeners(self.number)
        if found is None:
            self._poll = _SLOW_POLL
            pids = {one.pid for one in self._trusted if trusted_only and one.pid}
            found = await _in_thread(lambda: ports.visible_listeners(self.number, pids))
        return {one for one in found if any(map(one.takes, self._hosts))}

    async def _accepts(self, stays_open: float) -> bool:
        """Whether a connection is taken, and not closed for that long. Nothing is sent on it."""
        for host in self._hosts:
            with trio.move_on_after(1 + stays_open), contextlib.suppress(*_BROKEN):
                with withheld_from_forks():
                    stream = await trio.open_tcp_stream(host, self.number)
                async with stream:
                    with trio.move_on_after(stays_open):
                        if not await stream.receive_some(1):
                            continue
                    return True
        return False


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _in_thread(work: Callable[[], T]) -> T:
    # With its own limiter: a host that fills trio's thread pool must not stop restarts.
    alone = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(work, limiter=alone, abandon_on_cancel=True)
