"""What the asyncio and the threaded library share: everything that is not async in trio's."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Final, Generic, ParamSpec, Protocol, Self, TypeVar

import trio

from mcpsup.library.bridge.thread import TrioThread, settle
from mcpsup.library.starting import NewProcess
from mcpsup.library.supervisor import Supervisor
from mcpsup.library.toolbox.toolbox import Toolbox
from mcpsup.library.values import Tool

T = TypeVar("T")
R = TypeVar("R")
Item = TypeVar("Item", covariant=True)
P = ParamSpec("P")

_CALLBACKS: Final = ("approve", "on_elicit", "on_event", "on_progress", "on_sample", "on_url")


def with_callbacks(options: Any, cross: Callable[[Any], object]) -> Any:
    """The keyword arguments, with each callback made to run on the host's side."""
    given = [name for name in _CALLBACKS if options.get(name) is not None]
    return options | {name: cross(options[name]) for name in given}


def with_on_start(options: Any, cross: Callable[[Any], Any], proxy: "type[ProcessProxy]") -> Any:
    """Likewise for `on_start`, whose argument needs a proxy."""
    if options.get("on_start") is None:
        return options
    crossing = cross(options["on_start"])
    return options | {"on_start": lambda process: crossing(proxy(TrioThread.current(), process))}


def thread_for(function: Callable[[], Awaitable[R]]) -> TrioThread[R]:
    """A thread for one function, whose result is what it has `opened`."""

    @contextlib.asynccontextmanager
    async def run() -> AsyncIterator[R]:
        yield await function()

    return TrioThread(run)


class Proxy(Generic[T]):
    """The host's handle on an object that lives on the trio thread."""

    def __init__(self, thread: TrioThread[Any], target: T) -> None:
        self._thread = thread
        self._target = target


def plain(method: Callable[Concatenate[T, P], R]) -> Callable[Concatenate[Proxy[T], P], R]:
    @functools.wraps(method)
    def crossing(self: Proxy[T], /, *args: P.args, **options: P.kwargs) -> R:
        return self._thread.call(lambda: method(self._target, *args, **options))

    return crossing


def wrapping(
    method: Callable[Concatenate[Supervisor, P], T],
    proxy: Callable[[TrioThread[Any], T], R],
    cross: Callable[[Any], object],
) -> Callable[Concatenate[Proxy[Supervisor], P], R]:
    """For a plain method whose result needs a proxy of its own."""

    @functools.wraps(method)
    def crossing(self: Proxy[Supervisor], /, *args: P.args, **options: P.kwargs) -> R:
        return proxy(self._thread, plain(method)(self, *args, **with_callbacks(options, cross)))

    return crossing


class ProcessProxy(Proxy[NewProcess]):
    def __init__(self, thread: TrioThread[Any], target: NewProcess) -> None:
        super().__init__(thread, target)
        self.server, self.pid = target.server, target.pid


class ToolboxProxy(Proxy[Toolbox]):
    tools = plain(Toolbox.tools)
    definitions = plain(Toolbox.definitions)
    instructions = plain(Toolbox.instructions)
    load = plain(Toolbox.load)

    @property
    def loaded(self) -> list[str]:
        return self._thread.call(lambda: self._target.loaded)

    def __contains__(self, name: object) -> bool:
        return self._thread.call(lambda: name in self._target)

    def __getitem__(self, name: str) -> Tool:
        return self._thread.call(lambda: self._target[name])

    def __iter__(self) -> Iterator[str]:
        return self._thread.call(lambda: iter(self._target))


class _Stream(Protocol[Item]):
    """A stream of events, or of trace lines."""

    @property
    def _closed(self) -> bool: ...

    async def _wait(self) -> None: ...

    def _take(self) -> Item | None: ...

    def close(self) -> None: ...


class StreamProxy(Proxy[_Stream[R]]):
    """Only the waiting is done on the trio thread, so a cancelled wait loses no item."""

    def close(self) -> None:
        """Take no more. What is already here can still be read."""
        self._thread.call(self._target.close)

    def _take(self, end: type[Exception]) -> R | None:
        """None if another reader was quicker."""
        item, is_closed = self._thread.call(lambda: (self._target._take(), self._target._closed))
        if item is None and is_closed:
            raise end
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BlockProxy(Proxy[AbstractAsyncContextManager[None]]):
    """Holds an async context open on the trio thread, for a block on the host's side."""

    def _enter(self) -> Future[None]:
        entered, self._leaving = Future[None](), trio.Event()

        async def hold() -> None:
            async with self._target:
                settle(entered, None)
                await self._leaving.wait()

        def on_done(job: Future[None]) -> None:
            settle(entered, None, job.exception())
            settle(self._held, None, job.exception())

        self._held = Future[None]()  # not the job's own, which a cancelled waiter would cancel
        self._thread.submit(hold).add_done_callback(on_done)
        return entered

    def _exit(self) -> Future[None]:
        if not self._held.done():
            self._thread.call(self._leaving.set)
        return self._held
