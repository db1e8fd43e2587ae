"""mcpsup for plain threads. Supervision runs on a thread of its own, and every method blocks."""

import contextlib
import contextvars
import functools
import inspect
import queue
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, Final, Self

import trio

from mcpsup.errors import Closed
from mcpsup.library import opening, server_check, starting, supervisor
from mcpsup.library.bridge import proxies
from mcpsup.library.bridge.proxies import P, Proxy, R, T, with_callbacks
from mcpsup.library.bridge.thread import TrioThread, deliver, from_host
from mcpsup.library.toolbox import toolbox
from mcpsup.library.tracing import TraceLine
from mcpsup.observe.events import Event
from mcpsup.platform import interrupts

__all__ = [
    "EventStream",
    "NewProcess",
    "Supervisor",
    "Toolbox",
    "TraceStream",
    "check_server",
    "open_supervisor",
]

_Errands = queue.SimpleQueue[tuple[Callable[[], object], Future[Any]] | None]
# On the trio thread: where to leave callbacks for the thread that waits for the current call.
_errands: Final[contextvars.ContextVar[_Errands]] = contextvars.ContextVar("errands")
# Likewise: that thread's context variables.
_context: Final[contextvars.ContextVar[contextvars.Context]] = contextvars.ContextVar("context")


def _bound(callback: Callable[..., Any], args: tuple[Any, ...]) -> Callable[[], object]:
    def run() -> object:
        if inspect.iscoroutine(result := callback(*args)):
            result.close()
        if inspect.isawaitable(result):  # which, from `approve`, would count as a yes
            raise TypeError("mcpsup.sync takes no async callbacks")
        return result

    return run


def _on_calling_thread(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def crossing(*args: Any) -> Any:
        _errands.get().put((_bound(callback, args), future := Future[Any]()))
        return await from_host(future)

    return crossing


def _on_spare_thread(callback: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """For a question, with the context variables of the call that caused it, if that is known."""

    async def crossing(*args: Any) -> Any:
        context, future = _context.get(contextvars.Context()).copy(), Future[Any]()
        run = functools.partial(context.run, _bound(callback, args))
        trio.lowlevel.start_thread_soon(lambda: deliver(future, run, BaseException), lambda _: None)
        return await from_host(future)

    return crossing


def _wait(thread: TrioThread[Any], work: Callable[[], Awaitable[R]]) -> R:
    """Run the call's callbacks until it is done. Ctrl-C cancels it."""
    errands, context = _Errands(), contextvars.copy_context()

    async def job() -> R:
        _errands.set(errands)
        _context.set(context)
        return await work()

    future = thread.submit(job)
    try:
        future.add_done_callback(lambda _: errands.put(None))
        while errand := interrupts.next_item(errands):
            callback, answer = errand
            if not answer.cancelled():
                deliver(answer, callback)
        return future.result()
    finally:
        future.cancel()


def _blocking(
    method: Callable[Concatenate[T, P], Awaitable[R]],
) -> Callable[Concatenate[Proxy[T], P], R]:
    @functools.wraps(method)
    def crossing(self: Proxy[T], /, *args: P.args, **options: P.kwargs) -> R:
        given = with_callbacks(options, _on_calling_thread)
        return _wait(self._thread, functools.partial(method, self._target, *args, **given))

    return crossing


class _Stream(proxies.StreamProxy[R]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> R:
        while True:
            with contextlib.suppress(Closed):
                _wait(self._thread, self._target._wait)
            if item := self._take(StopIteration):
                return item


class EventStream(_Stream[Event]):
    """The events from the moment it was opened. Iterate with `for`. Any thread may close it."""


class TraceStream(_Stream[TraceLine]):
    """The messages from the moment it was opened. Iterate with `for`. Any thread may close it."""


class _Block(proxies.BlockProxy):
    def __enter__(self) -> None:
        self._enter().result()

    def __exit__(self, *_: object) -> None:
        self._exit().result()


class NewProcess(proxies.ProcessProxy):
    """As `mcpsup.NewProcess`."""

    call_tool = _blocking(starting.NewProcess.call_tool)


class Toolbox(proxies.ToolboxProxy):
    """As `mcpsup.Toolbox`."""

    run = _blocking(toolbox.Toolbox.run)


class Supervisor(Proxy[supervisor.Supervisor]):
    """As `mcpsup.Supervisor`, for any number of threads. Leaving `with` closes it."""

    def close(self) -> None:
        """Stop the servers, and return when they are gone. Closing again does nothing."""
        self._thread.close().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    list_tools = _blocking(supervisor.Supervisor.list_tools)
    list_prompts = _blocking(supervisor.Supervisor.list_prompts)
    list_resources = _blocking(supervisor.Supervisor.list_resources)
    list_resource_templates = _blocking(supervisor.Supervisor.list_resource_templates)
    search = _blocking(supervisor.Supervisor.search)
    refresh = _blocking(supervisor.Supervisor.refresh)
    call_tool = _blocking(supervisor.Supervisor.call_tool)
    read_resource = _blocking(supervisor.Supervisor.read_resource)
    clear_cache = _blocking(supervisor.Supervisor.clear_cache)
    get_prompt = _blocking(supervisor.Supervisor.get_prompt)
    complete = _blocking(supervisor.Supervisor.complete)
    request = _blocking(supervisor.Supervisor.request)
    subscribe = _blocking(supervisor.Supervisor.subscribe)
    unsubscribe = _blocking(supervisor.Supervisor.unsubscribe)
    set_log_level = _blocking(supervisor.Supervisor.set_log_level)
    set_roots = _blocking(supervisor.Supervisor.set_roots)
    login = _blocking(supervisor.Supervisor.login)
    logout = _blocking(supervisor.Supervisor.logout)
    ping = _blocking(supervisor.Supervisor.ping)
    wait_ready = _blocking(supervisor.Supervisor.wait_ready)
    start = _blocking(supervisor.Supervisor.start)
    stop = _blocking(supervisor.Supervisor.stop)
    restart = _blocking(supervisor.Supervisor.restart)
    add_server = _blocking(supervisor.Supervisor.add_server)
    remove_server = _blocking(supervisor.Supervisor.remove_server)
    reload = _blocking(supervisor.Supervisor.reload)
    review_lock = _blocking(supervisor.Supervisor.review_lock)
    accept_lock = _blocking(supervisor.Supervisor.accept_lock)
    status = proxies.plain(supervisor.Supervisor.status)
    events = proxies.wrapping(supervisor.Supervisor.events, EventStream, _on_calling_thread)
    trace = proxies.wrapping(supervisor.Supervisor.trace, TraceStream, _on_calling_thread)
    record = proxies.wrapping(supervisor.Supervisor.record, _Block, _on_calling_thread)
    toolbox = proxies.wrapping(supervisor.Supervisor.toolbox, Toolbox, _on_calling_thread)


def _opener(
    function: Callable[P, AbstractAsyncContextManager[supervisor.Supervisor]],
) -> Callable[P, Supervisor]:
    @functools.wraps(function)
    def crossing(*args: P.args, **options: P.kwargs) -> Supervisor:
        given = proxies.with_on_start(options, _on_spare_thread, NewProcess)
        given = with_callbacks(given, _on_spare_thread)
        thread = TrioThread(lambda: function(*args, **given))
        try:
            return Supervisor(thread, interrupts.result(thread.opened))
        except BaseException:
            thread.close().result()
            raise

    return crossing


def _alone(function: Callable[P, Awaitable[R]]) -> Callable[P, R]:
    @functools.wraps(function)
    def crossing(*args: P.args, **options: P.kwargs) -> R:
        thread = proxies.thread_for(lambda: function(*args, **options))
        try:
            return interrupts.result(thread.opened)
        finally:
            thread.close().result()

    return crossing


open_supervisor = _opener(opening.open_supervisor)
check_server = _alone(server_check.check_server)
