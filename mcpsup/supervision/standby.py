"""A second worker that waits, with its handshake done, to take over from the first."""

import trio

from mcpsup.config.model import RestartConfig
from mcpsup.supervision.lifecycle.restart import STEADY
from mcpsup.supervision.worker import Worker
from mcpsup.transports.base import Failure


class Standby:
    """Holds the spare worker, if there is one, and knows when the next may be started."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.not_before = 0.0
        self._pause = 0.0

    @property
    def is_usable(self) -> bool:
        return self.worker is not None and not self.worker.is_ending

    @property
    def pid(self) -> int | None:
        """Once its handshake is done."""
        return (
            self.worker.pid if self.worker and self.worker.server_info and self.is_usable else None
        )

    def keep(self, worker: Worker) -> None:
        self.worker = worker

    def take(self) -> Worker | None:
        worker = self.worker if self.is_usable else None
        if worker is not None:
            self.worker, self._pause = None, 0
        return worker

    def drop(self) -> None:
        if self.worker is not None:
            self.worker.stop()
            self.worker, self._pause = None, 0

    def delay(self, until: float) -> None:
        self.not_before = until

    def on_ended(self, failure: Failure, config: RestartConfig) -> None:
        """It has ended by itself. Its successors back off as a server's restarts do."""
        assert self.worker is not None
        worker, self.worker, now = self.worker, None, trio.current_time()
        worker.warn(f"its standby ended: {failure.cause}")
        was_steady = now - worker.launched >= STEADY and worker.server_info
        longer = min(max(2 * self._pause, config.backoff, 0.1), config.max_backoff)
        self._pause = 0 if was_steady else longer
        self.not_before = now + self._pause
