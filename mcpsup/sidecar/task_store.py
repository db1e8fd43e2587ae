"""The tasks that the clients of one endpoint hold, live or ended."""

from collections import Counter, OrderedDict
from typing import Final

import trio

from mcpsup.errors import ServerError
from mcpsup.protocol import messages
from mcpsup.sidecar.client_task import ClientTask
from mcpsup.supervision.caller import Client

MAX_TASKS: Final = 1000  # of one client. Those without an identity count as one.
MAX_KEPT_BYTES: Final = 128 * 2**20  # of all results
MAX_KEPT_FOR: Final = 24 * 3600
_LEAST_KEPT_FOR: Final = 60


class TaskStore:
    """Finds a task by its id, for its own client only. An ended one is kept for its `ttl`."""

    def __init__(self) -> None:
        self._by_owner: dict[Client | None, dict[str, ClientTask]] = {}
        # When each expires, and its size.
        self._ended: OrderedDict[ClientTask, tuple[float, int]] = OrderedDict()
        self._size = 0
        self._sizes = Counter[Client | None]()
        self._live = Counter[Client | None]()  # calls that are tasks, or may become so

    def reserve(self, client: Client) -> bool:
        """Take a place for a call until `release`. False if the client has all that it may."""
        if has_room := self._live[_owner(client)] < MAX_TASKS:
            self._live[_owner(client)] += 1
        return has_room

    def release(self, client: Client) -> None:
        self._live[owner := _owner(client)] -= 1
        if not self._live[owner]:
            del self._live[owner]

    def add(self, task: ClientTask) -> None:
        held = self._by_owner.get(task.owner, {})
        if len(held) >= MAX_TASKS and (
            ended := [one for one in held.values() if one in self._ended]
        ):
            self._remove(min(ended, key=lambda one: not one.was_fetched))
        self._by_owner.setdefault(task.owner, {})[task.id] = task

    def on_ended(self, task: ClientTask) -> None:
        if task.id not in self._by_owner.get(task.owner, ()):
            return
        now, ttl = trio.current_time(), task.ttl
        expires = now + MAX_KEPT_FOR if ttl is None else task.created + ttl
        size = task.size
        self._sizes[task.owner] += size
        self._size += size
        while self._ended and (spare := self._spare()) is not None:
            self._remove(spare)
        self._ended[task] = min(max(expires, now + _LEAST_KEPT_FOR), now + MAX_KEPT_FOR), size

    def note_fetch(self, task: ClientTask) -> None:
        """A result that its client has had is the first to go, if one must."""
        if task in self._ended:
            task.was_fetched = True
            self._ended.move_to_end(task, last=False)

    def find(self, client: Client, id: object) -> ClientTask:
        """Another client's task is as unknown as one that never was."""
        task = self._by_owner.get(_owner(client), {}).get(id) if isinstance(id, str) else None
        if task is None or self._has_expired(task):
            raise ServerError(messages.INVALID_PARAMS, "the task is unknown, or has expired")
        task.last_asked_for = trio.current_time()
        return task

    def is_abandoned(self, task: ClientTask) -> bool:
        """A client without an identity has no session whose end would cancel its tasks."""
        is_old = trio.current_time() > task.last_asked_for + MAX_KEPT_FOR
        return task.owner is None and is_old and not task.listeners

    def of(self, client: Client) -> list[ClientTask]:
        held = self._by_owner.get(client, {})
        return [task for task in held.values() if not self._has_expired(task)]

    async def drained(self, owner: Client | None) -> None:
        """Wait for the tasks that are at work, each for its server's `maxTimeout` at most."""
        began = trio.current_time()
        for task in list(self._by_owner.get(owner, {}).values()):
            with trio.move_on_at(began + task.patience):
                await task.until(lambda: not task.is_at_work)  # noqa: B023 - it is used at once

    def forget(self, client: Client) -> None:
        for task in list(self._by_owner.get(client, {}).values()):
            self._remove(task)

    def _has_expired(self, task: ClientTask) -> bool:
        return task in self._ended and self._ended[task][0] <= trio.current_time()

    def _spare(self) -> ClientTask | None:
        """If a result must go that nobody has had, it is one of the client that keeps the most."""
        first = next(iter(self._ended))
        if self._has_expired(first):
            return first
        if self._size <= MAX_KEPT_BYTES:
            return None
        if first.was_fetched:
            return first
        for owner, _ in self._sizes.most_common(2):  # the first may have only its new one
            for task in self._by_owner[owner].values():
                if task in self._ended:
                    return task
        return first

    def _remove(self, task: ClientTask) -> None:
        size = self._ended.pop(task, (0, 0))[1]
        self._size -= size
        self._sizes[task.owner] -= size
        del (held := self._by_owner[task.owner])[task.id]
        if not held:
            del self._by_owner[task.owner], self._sizes[task.owner]


def _owner(client: Client) -> Client | None:
    return None if client.anonymous else client
