"""A running local HTTP server. It is a task of its own, since it can outlive a connection."""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, cast

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.transports.base import Failure, LaunchFailed, Receiver, Stream, internal_failure
from mcpsup.transports.local.launch import ProcessLauncher
from mcpsup.transports.local_http.port import Port
from mcpsup.transports.local_http.process import HttpProcess

# How long a process without a connection waits for the next. A backoff soon grows past this, so a
# server that keeps losing its sessions does get a new process.
KEEP_TIME: Final = 3
_HELD_LINES: Final = 100


class LocalServer:
    """One process, from the check of its port until the port is free again."""

    process: HttpProcess

    def __init__(self, config: ServerConfig, receiver: Receiver) -> None:
        self.config = config
        self.port = Port(config.url)
        self.failure: Failure | None = None  # how the process has ended
        self._launched = trio.Event()
        self.ended = trio.Event()
        self.is_stopping = False
        self._receiver: Receiver | None = receiver
        self._held: deque[tuple[Stream, str]] = deque(maxlen=_HELD_LINES)
        # Shielded, since it is its worker that ends it, in order.
        self._life = trio.CancelScope(shield=True)
        self._expiry = trio.CancelScope()
        self._guests = 0
        self._guests_left = trio.lowlevel.ParkingLot()
        # Ends the owner's connection, which then looks into the cause.
        self.on_port_lost: Callable[[Failure], None] = lambda _: None

    @property
    def is_kept(self) -> bool:
        """Whether it waits for another connection."""
        return self._receiver is None and not self.is_stopping

    async def start(self, launch: ProcessLauncher, nursery: trio.Nursery) -> None:
        """Return once there is a process, or raise LaunchFailed. Cannot be cancelled."""
        nursery.start_soon(self._run, launch)
        with trio.CancelScope(shield=True):
            await self._launched.wait()
        if self.failure is not None and not hasattr(self, "process"):
            raise LaunchFailed(self.failure)

    async def _run(self, launch: ProcessLauncher) -> None:
        try:
            with self._life:
                if occupied := await self.port.occupant():
                    raise LaunchFailed(occupied)
                async with launch(self.config, cast("Receiver", self)) as process:
                    self.process = cast("HttpProcess", process)
                    self._launched.set()
                    self.failure = await self._watch()
                await self.port.until_released()
        except LaunchFailed as error:
            self.failure = error.failure
        except Exception as error:  # it must not take the other servers with it
            self.failure = internal_failure(error)
        finally:
            self._launched.set()
            self.ended.set()

    async def _watch(self) -> Failure:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._stop_when_unwanted)
            failure = await self.process.run()
            nursery.cancel_scope.cancel()
        return failure

    async def _stop_when_unwanted(self) -> None:
        with self._expiry:
            await trio.sleep_forever()
        self.stop()

    def keep(self) -> None:
        self._receiver = None
        self._expiry.deadline = math.inf if self._guests else trio.current_time() + KEEP_TIME

    @property
    def takes_guests(self) -> bool:
        is_over = self.is_stopping or self.ended.is_set()
        return self._launched.is_set() and not is_over and not self.process.exited.is_set()

    @contextlib.contextmanager
    def hosting_guest(self) -> Iterator[None]:
        self._guests += 1
        self._expiry.deadline = math.inf
        try:
            yield
        finally:
            self._guests -= 1
            if not self._guests:
                self._guests_left.unpark_all()
                if self.is_kept:
                    self.keep()

    async def until_guests_have_left(self) -> None:
        while self._guests:
            await self._guests_left.park()

    async def how_it_ended(self) -> Failure:
        await self.ended.wait()
        return self.failure or Failure(cause="its process has ended")

    def hand_to(self, receiver: Receiver) -> bool:
        """Give a kept process to its next connection. False if it is too late."""
        if not self.is_kept or self._expiry.cancel_called or self.ended.is_set():
            return False
        self._receiver, self._expiry.deadline = receiver, float("inf")
        while self._held:
            receiver.on_output(*self._held.popleft())
        return True

    def stop(self) -> None:
        """With SIGTERM at once: a server on HTTP does not take the end of its input as a hint."""
        self.is_stopping = True
        self.process.stop(gently=False)

    def kill(self) -> None:
        self.is_stopping = True
        self._life.cancel()

    # What its process reports.

    def on_output(self, stream: Stream, line: str) -> None:
        if self._receiver is None:
            self._held.append((stream, line))
        else:
            self._receiver.on_output(stream, line)

    def warn(self, message: str) -> None:
        if self._receiver is not None:
            self._receiver.warn(message)

    def on_drained(self) -> None:
        pass
