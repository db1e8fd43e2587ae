"""mcpsup for asyncio. Supervision runs on a thread of its own, and callbacks on the host's loop."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Final, Self

from mcpsup.errors import Closed
from mcpsup.library import opening, server_check, starting, supervisor
from mcpsup.library.bridge import proxies
from mcpsup.library.bridge.proxies import P, Proxy, R, T, with_callbacks
from mcpsup.library.bridge.thread import TrioThread, from_host, settle
from mcpsup.library.callbacks import invoke
from mcpsup.library.toolbox import toolbox
from mcpsup.library.tracing import TraceLine
from mcpsup.observe.events import Event

__all__ = [
    "EventStream",
    "NewProcess",
    "Supervisor",
    "Toolbox",
    "TraceStream",
    "check_server",
    "open_supervisor",
]


_Place = tuple[asyncio.AbstractEventLoop, contextvars.Context]
# On the trio thread: where the current call came from.
_caller: Final[contextvars.ContextVar[_Place]] = contextvars.ContextVar("caller")


def _here() -> _Place:
    return asyncio.get_running_loop(), contextvars.copy_context()


async def _run_at(place: _Place, callback: Callable[..., Any], *args: Any) -> Any:
    """Not `run_coroutine_threadsafe`, whose coroutine warns if the loop never runs again."""
    (loop, context), future = place, Future[Any]()

    def begin() -> None:
        def finish(_: object) -> None:
            if task.cancelled():
                future.cancel()
            else:
                settle(future, None if task.exception() else task.result(), task.exception())

        def abandon(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(task.cancel)

        if not future.cancelled():
            task = loop.create_task(invoke(callback, *args))
            task.add_done_callback(finish)
            future.add_done_callback(abandon)

    loop.call_soon_threadsafe(begin, context=context)
    return await from_host(future)


def _on_this_loop(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    return functools.partial(_run_at, _here(), callback)


def _on_calling_loop(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    return lambda *args: _run_at(_caller.get(), callback, *args)


def _where_asked(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """On the loop of the call that caused the question, or else on this one without a context."""
    unknown = asyncio.get_running_loop(), contextvars.Context()
    return lambda question: _run_at(_caller.get(unknown), callback, question)


def _awaited(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[Proxy[T], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def crossing(self: Proxy[T], /, *args: P.args, **options: P.kwargs) -> R:
        place, given = _here(), with_callbacks(options, _on_calling_loop)

        async def job() -> R:
            _caller.set(place)
            return await method(self._target, *args, **given)

        return await asyncio.wrap_future(self._thread.submit(job))

    return crossing


class _Stream(proxies.StreamProxy[R]):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> R:
        while True:
            with contextlib.suppress(Closed):
                await asyncio.wrap_future(self._thread.submit(self._target._wait))
            if item := self._take(StopAsyncIteration):
                return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class EventStream(_Stream[Event]):
    """The events from the moment it was opened. Iterate with `async for`."""


class TraceStream(_Stream[TraceLine]):
    """The messages from the moment it was opened. Iterate with `async for`."""


class _Block(proxies.BlockProxy):
    async def __aenter__(self) -> None:
        try:
            await asyncio.wrap_future(self._enter())
        except asyncio.CancelledError:
            self._exit()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(self._exit())


class NewProcess(proxies.ProcessProxy):
    """As `mcpsup.NewProcess`."""

    call_tool = _awaited(starting.NewProcess.call_tool)


class Toolbox(proxies.ToolboxProxy):
    """As `mcpsup.Toolbox`."""

    run = _awaited(toolbox.Toolbox.run)


class Supervisor(Proxy[supervisor.Supervisor]):
    """As `mcpsup.Supervisor`, for any task on any loop."""

    async def close(self) -> None:
        """Stop the servers, and return when they are gone. Closing again does nothing."""
        await asyncio.wrap_future(self._thread.close())

    list_tools = _awaited(supervisor.Supervisor.list_tools)
    list_prompts = _awaited(supervisor.Supervisor.list_prompts)
    list_resources = _awaited(supervisor.Supervisor.list_resources)
    list_resource_templates = _awaited(supervisor.Supervisor.list_resource_templates)
    search = _awaited(supervisor.Supervisor.search)
    refresh = _awaited(supervisor.Supervisor.refresh)
    call_tool = _awaited(supervisor.Supervisor.call_tool)
    read_resource = _awaited(supervisor.Supervisor.read_resource)
    clear_cache = _awaited(supervisor.Supervisor.clear_cache)
    get_prompt = _awaited(supervisor.Supervisor.get_prompt)
    complete = _awaited(supervisor.Supervisor.complete)
    request = _awaited(supervisor.Supervisor.request)
    subscribe = _awaited(supervisor.Supervisor.subscribe)
    unsubscribe = _awaited(supervisor.Supervisor.unsubscribe)
    set_log_level = _awaited(supervisor.Supervisor.set_log_level)
    set_roots = _awaited(supervisor.Supervisor.set_roots)
    login = _awaited(supervisor.Supervisor.login)
    logout = _awaited(supervisor.Supervisor.logout)
    ping = _awaited(supervisor.Supervisor.ping)
    wait_ready = _awaited(supervisor.Supervisor.wait_ready)
    start = _awaited(supervisor.Supervisor.start)
    stop = _awaited(supervisor.Supervisor.stop)
    restart = _awaited(supervisor.Supervisor.restart)
    add_server = _awaited(supervisor.Supervisor.add_server)
    remove_server = _awaited(supervisor.Supervisor.remove_server)
    reload = _awaited(supervisor.Supervisor.reload)
    review_lock = _awaited(supervisor.Supervisor.review_lock)
    accept_lock = _awaited(supervisor.Supervisor.accept_lock)
    status = proxies.plain(supervisor.Supervisor.status)
    events = proxies.wrapping(supervisor.Supervisor.events, EventStream, _on_calling_loop)
    trace = proxies.wrapping(supervisor.Supervisor.trace, TraceStream, _on_calling_loop)
    record = proxies.wrapping(supervisor.Supervisor.record, _Block, _on_calling_loop)
    toolbox = proxies.wrapping(supervisor.Supervisor.toolbox, Toolbox, _on_calling_loop)


class _Opening(AbstractAsyncContextManager[Supervisor, None]):
    """For `async with` or `await`. It is tied to no task, and no collector closes it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._args, self._options = args, options

    def __await__(self) -> Generator[Any, None, Supervisor]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Supervisor:
        asking = {name: self._options.get(name) for name in ("on_elicit", "on_sample")}
        options = with_callbacks(self._options, _on_this_loop) | with_callbacks(
            asking, _where_asked
        )
        options = proxies.with_on_start(options, _on_this_loop, NewProcess)
        self._thread = TrioThread(lambda: opening.open_supervisor(*self._args, **options))
        try:
            return Supervisor(self._thread, await asyncio.wrap_future(self._thread.opened))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(self._thread.close())


def _opener(function: Callable[P, object]) -> Callable[P, _Opening]:
    return functools.wraps(function)(lambda *args, **options: _Opening(*args, **options))


def _alone(function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
    @functools.wraps(function)
    async def crossing(*args: P.args, **options: P.kwargs) -> R:
        thread = proxies.thread_for(lambda: function(*args, **options))
        try:
            return await asyncio.wrap_future(thread.opened)
        finally:
            await asyncio.wrap_future(thread.close())

    return crossing


open_supervisor = _opener(opening.open_supervisor)
check_server = _alone(server_check.check_server)
