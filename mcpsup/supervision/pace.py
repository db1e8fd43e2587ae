"""Spreading first starts, so that a large config does not swamp the machine."""

from typing import Final

import trio

SLOTS: Final = 12
HOLD: Final = 1  # after this a slot is free again, so that a hung start holds up no other


class Pace:
    def __init__(self) -> None:
        self._began: dict[object, float] = {}  # oldest first
        self._line = trio.StrictFIFOLock()
        self._freed = trio.lowlevel.ParkingLot()

    def try_take(self, who: object) -> bool:
        is_free = len(self._began) < SLOTS and not self._line.locked()
        if is_free:
            self._began[who] = trio.current_time()
        return is_free

    async def take(self, who: object) -> None:
        async with self._line:
            while len(self._began) >= SLOTS:
                oldest, began = next(iter(self._began.items()))
                with trio.move_on_at(began + HOLD):
                    await self._freed.park()
                    continue
                self.give_back(oldest)
            self._began[who] = trio.current_time()

    def give_back(self, who: object) -> None:
        if self._began.pop(who, None) is not None:
            self._freed.unpark_all()
