"""The tasks that wait on a child's behalf, since its actor awaits only the mailbox.

Each returns what it has found, which comes to the actor as a message. They change nothing, and
are cancelled when the phase changes.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.lifecycle.phases import Attempt
from mcpsup.supervision.messages import FromMonitor, Post, StandbyDue
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.worker import Worker
from mcpsup.transports.base import Launcher, internal_failure
from mcpsup.transports.local.containers import container_command

# A lazy server that was started only to learn its catalog stops again if no call comes this soon.
LIST_ONLY_STAY: Final = 10
MEMORY_POLL: Final = 1
_LOGIN_POLL: Final = 0.5
_LEAST_UPTIME: Final = 60

Monitor = Callable[[], Awaitable[events.Event | StandbyDue]]


async def run(monitor: Monitor, scope: trio.CancelScope, post: Post) -> None:
    with scope:
        try:
            finding = await monitor()
        except Exception as error:
            finding = events.Faulted(internal_failure(error), trio.current_time())
        post(FromMonitor(scope, finding))


async def time_comes(due: float) -> events.Due:
    await trio.sleep_until(due)
    return events.Due()


async def turn_comes(
    due: float, predecessors: Sequence[trio.Event], limiter: StartLimiter, child: object
) -> events.Due:
    if due > trio.current_time():
        await trio.sleep_until(due)
    for ended in predecessors:
        await ended.wait()
    await limiter.wait(child)
    return events.Due()


async def someone_logs_in(launch: Launcher, config: ServerConfig, stamp: object) -> events.Start:
    while True:
        await trio.sleep(_LOGIN_POLL)
        if launch.login_stamp(config) != stamp:
            return events.Start()


async def standby_is_due(not_before: float) -> StandbyDue:
    await trio.sleep_until(not_before)
    return StandbyDue()


def idle_limit(config: ServerConfig, attempt: Attempt) -> float | None:
    limit = None if config.stateful else config.idle_stop
    return min(limit or LIST_ONLY_STAY, LIST_ONLY_STAY) if attempt.list_only else limit


async def goes_unused(
    queue: CallQueue, subscriptions: Subscriptions, limit: float
) -> events.Unused:
    while True:
        await queue.until(lambda: queue.is_empty)
        used = queue.last_used
        await trio.sleep_until(used + limit)
        if queue.is_empty and queue.last_used == used:
            # A subscriber is a user too, and a cancelled call may still be at work.
            is_at_work = queue.sent is not None and queue.sent.causes().clients
            if not subscriptions.has_subscribers and not is_at_work:
                return events.Unused(used)
            await trio.sleep(limit)


async def grows_too_large(
    queue: CallQueue, worker: Worker, config: ServerConfig
) -> events.TooLarge:
    """One that is too large from the start must not be restarted in a loop."""
    assert worker.transport is not None and worker.ready_at is not None
    limit = config.max_memory
    assert limit is not None
    if container_command(config):
        worker.warn('"maxMemory" cannot see into a container. Limit that with --memory instead.')
        await trio.sleep_forever()
    while True:
        await trio.sleep(MEMORY_POLL)
        is_due = queue.served or trio.current_time() - worker.ready_at >= _LEAST_UPTIME
        if is_due and (size := await worker.transport.memory()) > limit:
            return events.TooLarge(size)
