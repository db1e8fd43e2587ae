"""Waiting for another thread so that Ctrl-C gets through. On Windows, it does not wake a lock."""

import concurrent.futures
import contextlib
import queue
import sys
from typing import Final, TypeVar

T = TypeVar("T")

_AT_A_TIME: Final = 0.1 if sys.platform == "win32" else None


def next_item(items: queue.SimpleQueue[T]) -> T:
    while True:
        with contextlib.suppress(queue.Empty):
            return items.get(timeout=_AT_A_TIME)


def result(future: concurrent.futures.Future[T]) -> T:
    while not future.done():
        with contextlib.suppress(TimeoutError):
            future.exception(_AT_A_TIME)
    return future.result()
