"""Spreading first starts, so that a large config does not swamp the machine."""

from typing import Final

import trio

SLOTS: Final = 12
HOLD: Final = 1  # after this a slot is free again, so that a hung start holds up no other


class StartLimiter:
    """Lets a few servers start at a time. The others wait in order, unless a call needs one."""

    def __init__(self) -> None:
        self._began: dict[object, float] = {}  # oldest first
        self._line: dict[object, trio.Event] = {}

    def join(self, who: object) -> None:
        self._line.setdefault(who, trio.Event())
        self._admit()

    async def wait(self, who: object) -> None:
        while who in self._line:
            with trio.move_on_at(next(iter(self._began.values())) + HOLD):
                await self._line[who].wait()
            self._admit()

    def skip_line(self, who: object) -> None:
        if who in self._line:
            self._line.pop(who).set()

    def leave(self, who: object) -> None:
        self.skip_line(who)
        if self._began.pop(who, None) is not None:
            self._admit()

    def _admit(self) -> None:
        now = trio.current_time()
        self._began = {who: time for who, time in self._began.items() if now < time + HOLD}
        while self._line and len(self._began) < SLOTS:
            self._began[who := next(iter(self._line))] = now
            self.skip_line(who)
