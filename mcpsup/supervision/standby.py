"""A second worker that waits, with its handshake done, to take over from the first."""

from collections.abc import Callable

import attrs
import trio

from mcpsup.config.model import RestartConfig, ServerConfig
from mcpsup.supervision.restart import STEADY
from mcpsup.supervision.worker import Worker
from mcpsup.transports.base import Failure


@attrs.define(eq=False)
class SpareWorker:
    """A worker that runs in a task of its own, so that the actor can adopt it later."""

    worker: Worker
    _ended: trio.Event = attrs.Factory(trio.Event)
    _failure: Failure = attrs.field(init=False)

    async def live(self) -> None:
        self._failure = await self.worker.run()
        self._ended.set()

    async def end(self) -> Failure:
        await self._ended.wait()
        return self._failure


class Standby:
    """Keeps one spare worker ready, and hands it to the actor when the serving one ends."""

    def __init__(self, launch: Callable[[SpareWorker], None], new: Callable[[], Worker]) -> None:
        self._launch = launch
        self._new = new
        self._spare: SpareWorker | None = None
        self.not_before = 0.0  # a new one is not started before this

    @property
    def exists(self) -> bool:
        return self._spare is not None and not self._spare.worker.is_ending

    @property
    def pid(self) -> int | None:
        worker = self._spare and self._spare.worker
        is_ready = worker and worker.server_info and self.exists
        return worker.transport.pid if is_ready and worker and worker.transport else None

    def reconfigure(self, config: ServerConfig) -> None:
        if self._spare is not None:
            self._spare.worker.reconfigure(config)

    def roots_changed(self, *, is_ours: bool) -> None:
        if self._spare is not None:
            self._spare.worker.roots_changed(is_ours=is_ours)

    def take(self) -> SpareWorker | None:
        spare = self._spare if self.exists else None
        if spare is not None:
            self._spare = None
        return spare

    def drop(self) -> None:
        if self._spare is not None:
            self._spare.worker.stop()
            self._spare = None

    async def keep(self, config: RestartConfig) -> None:
        """Replace each one that ends. Cancelling this leaves the current one alone."""
        pause = 0.0
        while True:
            if self._spare is None:
                await trio.sleep_until(self.not_before)
                self._spare = SpareWorker(self._new())
                self._launch(self._spare)
            worker = self._spare.worker
            failure = await self._spare.end()
            self._spare = None
            worker.warn(f"its standby ended: {failure.cause}")
            was_steady = trio.current_time() - worker.launched >= STEADY and worker.server_info
            pause = (
                0 if was_steady else min(max(2 * pause, config.backoff, 0.1), config.max_backoff)
            )
            self.not_before = trio.current_time() + pause
