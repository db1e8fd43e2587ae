"""What belongs to the program that has opened one supervisor."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import trio
from msgspec import Struct, field

from mcpsup import storage
from mcpsup.protocol import client_info
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import IDENTITY


class Host(Struct, frozen=True):
    """Its name, its state folder, and its way to close the supervisor."""

    identity: Json = field(default_factory=lambda: IDENTITY)
    home: Path | None = None
    closing: trio.Event = field(default_factory=trio.Event)  # someone has asked for it
    closed: trio.Event = field(default_factory=trio.Event)  # the servers are gone

    async def run(
        self,
        supervise: Callable[[trio.TaskStatus[Any]], Awaitable[None]],
        task_status: trio.TaskStatus[Any],
    ) -> None:
        """The supervisor's first task. Being apart from the host's, it can end before the block."""
        try:
            with self.applied():
                await supervise(task_status)
        finally:
            self.closed.set()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Use the name and the folder in this task, and in the tasks and threads that it starts.

        The supervisor's own tasks have them already. A method that runs in its caller's does not.
        """
        token = client_info.current.set(self.identity)
        try:
            with storage.using(self.home):
                yield
        finally:
            client_info.current.reset(token)
