"""A thread that runs trio. Work crosses to it and back as futures, and so does cancellation."""

import atexit
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractAsyncContextManager
from typing import Any, Final, Generic, TypeVar

import trio

from mcpsup.errors import Closed, Error
from mcpsup.library.host_spans import in_current_span
from mcpsup.nurseries import open_plain_nursery

T = TypeVar("T")
R = TypeVar("R")

_LAST_JOBS: Final = 1
_current: Final = trio.lowlevel.RunVar["TrioThread[Any]"]("thread")


class TrioThread(Generic[T]):
    """Holds one async context open, from any thread until any other closes it."""

    def __init__(self, open_context: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self.opened: Future[T] = Future()
        self._ended: Future[None] = Future()
        self._ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self._pid = os.getpid()
        self._scope = trio.CancelScope()
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        self._jobs: trio.Nursery | None = None
        # A daemon, since Python waits for other threads before it runs what `atexit` was given.
        threading.Thread(target=self._run, args=[open_context], name="mcpsup", daemon=True).start()
        atexit.register(self._close_at_exit)

    @staticmethod
    def current() -> "TrioThread[Any]":
        """For code that runs on one."""
        return _current.get()

    def submit(self, function: Callable[[], Awaitable[R]]) -> Future[R]:
        """Run an async function over there. Cancelling the future cancels it."""
        future: Future[R] = Future()
        scope, function = trio.CancelScope(), in_current_span(function)

        async def job() -> None:
            try:
                with scope:
                    settle(future, await function())
            except Exception as error:
                settle(future, error=error)
            finally:
                if not future.done():
                    settle(future, error=Closed())

        def begin() -> None:
            if self._jobs is None:
                settle(future, error=Closed())
            else:
                self._jobs.start_soon(job)

        future.add_done_callback(lambda _: future.cancelled() and self._soon(scope.cancel))
        if not self._soon(begin):
            raise Closed
        return future

    def call(self, function: Callable[[], R]) -> R:
        """Run a quick plain function over there, or here once there is nobody to race with."""
        future: Future[R] = Future()
        return future.result() if self._soon(lambda: deliver(future, function)) else function()

    def close(self) -> Future[None]:
        if os.getpid() == self._pid:
            self._soon(self._scope.cancel)
            return self._ended
        settle(nothing := Future[None](), None)  # the parent's servers are not a fork's to stop
        return nothing

    def _soon(self, function: Callable[[], object]) -> bool:
        if os.getpid() != self._pid:
            raise Error("a supervisor does not survive a fork. Open a new one in this process.")
        try:
            self._token.result().run_sync_soon(function)
        except trio.RunFinishedError:
            return False
        return True

    def _close_at_exit(self) -> None:
        self.close().exception()

    def _run(self, open_context: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            trio.run(self._main, open_context)
        except BaseException as error:
            settle(self._token, error=error)
            settle(self._ended if self.opened.done() else self.opened, error=error)
        finally:
            atexit.unregister(self._close_at_exit)
            settle(self.opened, error=Closed())
            settle(self._ended, None)

    async def _main(self, open_context: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._token.set_result(trio.lowlevel.current_trio_token())
        _current.set(self)
        async with open_plain_nursery() as jobs:
            self._jobs = jobs  # already, since `on_start` makes calls while the context opens
            try:
                with self._scope:
                    async with open_context() as value:
                        settle(self.opened, value)
                        await trio.sleep_forever()
            finally:
                self._jobs = None
            # Calls that the close has cut off still get their own account of it.
            jobs.cancel_scope.deadline = trio.current_time() + _LAST_JOBS


def settle(future: Future[Any], value: object = None, error: BaseException | None = None) -> None:
    """The first outcome stands."""
    with contextlib.suppress(InvalidStateError):
        if error is None:
            future.set_result(value)
        else:
            future.set_exception(error)


def deliver(
    future: Future[Any], function: Callable[[], object], caught: type[BaseException] = Exception
) -> None:
    try:
        settle(future, function())
    except caught as error:
        settle(future, error=error)


async def from_host(future: Future[R]) -> R:
    """On the trio thread, wait for the host's side. Cancelling this cancels the future."""
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def on_done(_: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(on_done)
    try:
        await done.wait()
    finally:
        future.cancel()
    if future.cancelled():
        raise RuntimeError("the host cancelled it")
    if not isinstance(error := future.exception(), Exception | None):
        raise RuntimeError(repr(error))  # a SystemExit over there must not end supervision
    return future.result()
