"""When a secret is fetched anew, and when an earlier outcome is used again.

Each fetch may put a dialog before the user. So servers that start together share one, and its
outcome serves the restarts that follow soon after.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Final

import trio
from msgspec import Struct, field

from mcpsup.auth import fetched_secrets
from mcpsup.config.model import Secret, ServerConfig
from mcpsup.config.placeholders import Values
from mcpsup.transports.base import Failure, LaunchFailed, internal_failure
from mcpsup.transports.secrets import sources

KEEP_VALUE: Final = 300
_KEEP_FAILURE: Final = 5  # three times as long after each further one, up to KEEP_VALUE


class _Fetch(Struct):
    """One attempt, for as long as it runs and its outcome is kept."""

    failures_before: int
    outcome: str | Failure | None = None
    expires: float = math.inf
    waiters: int = 0
    done: trio.Event = field(default_factory=trio.Event)
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)

    def settle(self, outcome: str | Failure) -> None:
        keep = _KEEP_FAILURE * 3 ** min(self.failures_before, 9)
        keep = min(keep, KEEP_VALUE) if isinstance(outcome, Failure) else KEEP_VALUE
        self.outcome, self.expires = outcome, trio.current_time() + keep
        self.done.set()


class SecretFetcher:
    """One supervisor's. A fetch is a task of its own, which ends when nobody waits for it."""

    def __init__(
        self, fetch: Callable[[Secret], Awaitable[str | Failure]], nursery: trio.Nursery
    ) -> None:
        self._fetch = fetch
        self._nursery = nursery
        self._latest: dict[str, _Fetch] = {}  # by the secret's id
        self._of_process: dict[str, Values] = {}  # for local HTTP servers, by name

    async def values_for(self, config: ServerConfig) -> Values:
        """Within its `connectTimeout`, or it raises LaunchFailed.

        One after another, since the first may unlock the rest.
        """
        kept = self._of_process.get(config.name, {}) if config.is_guest else {}
        deadline = trio.current_time() + config.connect_timeout
        values = {
            one.id: kept.get(one.id) or await self._value(one, deadline, config.connect_timeout)
            for one in config.secrets
        }
        if config.is_local_http and not config.is_guest:  # a guest must show what the process has
            self._of_process[config.name] = values
        return values

    def forget(self, config: ServerConfig) -> None:
        """The user has asked for a start, perhaps after a change. A fetch that runs is as good."""
        for secret in config.secrets:
            if (fetch := self._latest.get(secret.id)) and fetch.done.is_set():
                del self._latest[secret.id]

    async def _value(self, secret: Secret, deadline: float, limit: float) -> str:
        fetch = self._current(secret)
        fetch.waiters += 1
        try:
            with trio.move_on_at(deadline):
                await fetch.done.wait()
            outcome = fetch.outcome or sources.too_slow(secret, limit)
            if fetch.waiters == 1 and not fetch.done.is_set():
                fetch.settle(outcome)
        finally:
            fetch.waiters -= 1
            if not fetch.waiters:
                fetch.scope.cancel()
                if not fetch.done.is_set():  # its server was stopped, which says nothing of it
                    del self._latest[secret.id]
        if isinstance(outcome, Failure):
            raise LaunchFailed(outcome)
        return outcome

    def _current(self, secret: Secret) -> _Fetch:
        last = self._latest.get(secret.id)
        if last is not None and trio.current_time() < last.expires:
            return last
        failures = last.failures_before + 1 if last and isinstance(last.outcome, Failure) else 0
        fetch = self._latest[secret.id] = _Fetch(failures)
        self._nursery.start_soon(self._run, secret, fetch)
        return fetch

    async def _run(self, secret: Secret, fetch: _Fetch) -> None:
        with fetch.scope:
            try:
                outcome = await self._fetch(secret)
            except Exception as error:  # it must not take the other servers with it
                outcome = internal_failure(error)
            if isinstance(outcome, str):
                fetched_secrets.note(secret.id, outcome)
            fetch.settle(outcome)
