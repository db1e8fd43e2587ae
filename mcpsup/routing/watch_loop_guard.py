"""Ending the loop of a server that writes a file which it is watched by.

The system does not say who wrote a file, so this goes by time. A change is an *echo* if it comes
during a start, or soon after one or after the file's last change. Someone who saves often makes
echoes too, so a run of them at first only puts the restart off until the file is quiet. Each
such restart doubles the next one's wait, so a loop dies down and no save is lost. Only a file that
has never changed outside a start is sure to be the server's, and its echoes are ignored.
"""

import math
from typing import Final, Literal

from msgspec import Struct

QUIET: Final = 3
# How many echoes in a row restart it at once, and how many restarts are put off after that.
_IF_ONLY_IN_STARTS: Final = 2, 1
_OTHERWISE: Final = 12, math.inf
_REMEMBERED: Final = 50_000

Verdict = Literal["restart", "put off", "ignore"]


class _File(Struct):
    changed: float = -math.inf
    echoes: int = 0
    late_restarts: int = 0
    is_only_in_starts: bool = True


class WatchLoopGuard:
    """The recent changes of one server's files. It has no clock of its own."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}

    def judge(self, name: str, time: float, start_ended: float) -> Verdict:
        """For a change at `time`. `start_ended` is infinite while the server starts."""
        file = self._files[name] = self._files.pop(name, _File())
        if len(self._files) > _REMEMBERED:
            del self._files[next(iter(self._files))]
        file.is_only_in_starts &= time < start_ended
        if time < max(start_ended, file.changed) + QUIET:
            file.echoes += 1
        else:
            file.echoes = file.late_restarts = 0
        file.changed = time
        at_once, late = _IF_ONLY_IN_STARTS if file.is_only_in_starts else _OTHERWISE
        if file.echoes <= at_once:
            return "restart"
        return "put off" if file.late_restarts < late else "ignore"

    def pause(self, name: str) -> float:
        """For how long a restart is put off."""
        return QUIET * 2.0 ** min(self._files[name].late_restarts, 30)

    def note_late_restart(self, name: str) -> None:
        if file := self._files.get(name):
            file.late_restarts += 1
