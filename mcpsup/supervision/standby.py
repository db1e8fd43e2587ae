"""A second generation that waits, with its handshake done, to take over from the first."""

from collections.abc import Callable

import attrs
import trio

from mcpsup.config.model import RestartConfig, ServerConfig
from mcpsup.supervision.generation import Generation
from mcpsup.supervision.restart import STEADY
from mcpsup.transports.base import Failure


@attrs.define(eq=False)
class Spare:
    generation: Generation
    _ended: trio.Event = attrs.Factory(trio.Event)
    _failure: Failure = attrs.field(init=False)

    async def live(self) -> None:
        self._failure = await self.generation.run()
        self._ended.set()

    async def end(self) -> Failure:
        await self._ended.wait()
        return self._failure


class Standby:
    def __init__(self, launch: Callable[[Spare], None], new: Callable[[], Generation]) -> None:
        self._launch = launch
        self._new = new
        self._spare: Spare | None = None
        self.not_before = 0.0  # a new one is not started before this

    @property
    def exists(self) -> bool:
        return self._spare is not None and not self._spare.generation.is_ending

    @property
    def pid(self) -> int | None:
        generation = self._spare and self._spare.generation
        is_ready = generation and generation.greeting and self.exists
        return (
            generation.transport.pid if is_ready and generation and generation.transport else None
        )

    def reconfigure(self, config: ServerConfig) -> None:
        if self._spare is not None:
            self._spare.generation.reconfigure(config)

    def roots_changed(self, *, is_ours: bool) -> None:
        if self._spare is not None:
            self._spare.generation.roots_changed(is_ours=is_ours)

    def take(self) -> Spare | None:
        spare = self._spare if self.exists else None
        if spare is not None:
            self._spare = None
        return spare

    def drop(self) -> None:
        if self._spare is not None:
            self._spare.generation.stop()
            self._spare = None

    async def keep(self, config: RestartConfig) -> None:
        """Replace each one that ends. Cancelling this leaves the current one alone."""
        pause = 0.0
        while True:
            if self._spare is None:
                await trio.sleep_until(self.not_before)
                self._spare = Spare(self._new())
                self._launch(self._spare)
            generation = self._spare.generation
            failure = await self._spare.end()
            self._spare = None
            generation.warn(f"its standby ended: {failure.cause}")
            was_steady = trio.current_time() - generation.launched >= STEADY and generation.greeting
            pause = (
                0 if was_steady else min(max(2 * pause, config.backoff, 0.1), config.max_backoff)
            )
            self.not_before = trio.current_time() + pause
