"""Keeping our descriptors out of a host's forked children, such as those of `multiprocessing`.

Close-on-exec does nothing for a child that never execs. With its copies, a server would not see the
end of its input, nor the guardian our death, and locks and sockets would outlive their owner.

In the child, each descriptor that is listed here is replaced by one of the null device. Its number
stays taken, so the objects that the child has inherited cannot close some other file by mistake.
"""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Final, Protocol, TypeVar

_LONGEST_POSTPONEMENT: Final = 5  # seconds; an exec from a dead network disk may never return


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


_Owner = TypeVar("_Owner", bound=_HasDescriptor)

# A fork holds this too, so it never comes between opening a descriptor and listing it.
_changing = threading.Condition()
_descriptors: Final[set[int]] = set()
_owners: Final[weakref.WeakSet[_HasDescriptor]] = weakref.WeakSet()
_postponing: Final[list[int]] = []  # the threads


def pipe() -> tuple[int, int]:
    """Like `os.pipe`. Close the ends with `close`."""
    with _changing:
        _descriptors.update(ends := os.pipe())
    return ends


def open_descriptor(path: Path, flags: int, mode: int = 0o600) -> int:
    """Like `os.open`. Close the result with `close`."""
    with postponed():
        fd = os.open(path, flags, mode)
        with _changing:
            _descriptors.add(fd)
    return fd


def close(fd: int) -> None:
    with _changing:
        _descriptors.discard(fd)
        os.close(fd)


def withhold(owner: _Owner) -> _Owner:
    """Keep a socket or a file object from forks, until it is closed in the usual way."""
    with _changing:
        _owners.add(owner)
    return owner


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Make other threads' forks wait, while there are descriptors that cannot be listed.

    Any number of threads can be in such a block at once. It must not hold an `await`.
    """
    with _changing:
        _postponing.append(thread := threading.get_ident())
    try:
        yield
    finally:
        with _changing:
            _postponing.remove(thread)
            _changing.notify_all()


def _before_fork() -> None:
    _changing.acquire()
    _changing.wait_for(lambda: set(_postponing) <= {threading.get_ident()}, _LONGEST_POSTPONEMENT)


def _after_fork_in_parent() -> None:
    _changing.release()


def _after_fork_in_child() -> None:
    global _changing
    _changing = threading.Condition()
    _postponing[:] = [thread for thread in _postponing if thread == threading.get_ident()]
    for owner in _owners:
        with contextlib.suppress(ValueError):  # a closed file; a closed socket gives -1
            _descriptors.add(owner.fileno())
    _owners.clear()
    _descriptors.discard(-1)
    while _descriptors:
        # It is closed first, since there may be no descriptor to spare.
        with contextlib.suppress(OSError):
            os.close(fd := _descriptors.pop())
            if (null := os.open(os.devnull, os.O_RDWR)) != fd:
                os.dup2(null, fd, inheritable=False)
                os.close(null)


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
