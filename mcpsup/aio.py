"""mcpsup for asyncio. Supervision runs on a thread of its own, and callbacks on the host's loop."""

import asyncio
import contextlib
import contextvars
import functools
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Self

from mcpsup.embed import checking, opening, supervisor
from mcpsup.embed.bridge import proxies
from mcpsup.embed.bridge.proxies import P, Proxy, R, T, with_callbacks
from mcpsup.embed.bridge.thread import TrioThread, from_host
from mcpsup.embed.callbacks import invoke
from mcpsup.embed.toolbox import toolbox
from mcpsup.errors import Closed
from mcpsup.supervision.events import Event

__all__ = ["EventStream", "Supervisor", "Toolbox", "check_server", "open_supervisor"]


def _on_this_loop(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    async def crossing(*args: Any) -> Any:
        if loop.is_closed():
            raise RuntimeError("its event loop is closed")
        begin = asyncio.run_coroutine_threadsafe
        return await from_host(context.run(begin, invoke(callback, *args), loop))

    return crossing


def _awaited(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[Proxy[T], P], Coroutine[Any, Any, R]]:
    @functools.wraps(method)
    async def crossing(self: Proxy[T], /, *args: P.args, **options: P.kwargs) -> R:
        given = with_callbacks(options, _on_this_loop)
        work = functools.partial(method, self._target, *args, **given)
        return await asyncio.wrap_future(self._thread.submit(work))

    return crossing


class EventStream(proxies.StreamProxy):
    """The events from the moment it was opened. Iterate with `async for`."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        with contextlib.suppress(Closed):
            await asyncio.wrap_future(self._thread.submit(self._target._wait))
        if (event := self._thread.call(self._target._take)) is None:
            raise StopAsyncIteration
        return event

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class Toolbox(proxies.ToolboxProxy):
    """As `mcpsup.Toolbox`."""

    run = _awaited(toolbox.Toolbox.run)


class Supervisor(Proxy[supervisor.Supervisor]):
    """As `mcpsup.Supervisor`, for any task on any loop."""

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
    status = proxies.plain(supervisor.Supervisor.status)
    events = proxies.wrapping(supervisor.Supervisor.events, EventStream, _on_this_loop)
    toolbox = proxies.wrapping(supervisor.Supervisor.toolbox, Toolbox, _on_this_loop)


class _Opening(AbstractAsyncContextManager[Supervisor, None]):
    """A class and no generator, so that it is tied to no task and no collector closes it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._args, self._options = args, options

    async def __aenter__(self) -> Supervisor:
        options = with_callbacks(self._options, _on_this_loop)
        self._thread = TrioThread(lambda: opening.open_supervisor(*self._args, **options))
        try:
            return Supervisor(self._thread, await asyncio.wrap_future(self._thread.opened))
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.wrap_future(self._thread.close())


def _opener(function: Callable[P, object]) -> Callable[P, AbstractAsyncContextManager[Supervisor]]:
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
check_server = _alone(checking.check_server)
