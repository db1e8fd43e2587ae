"""What each lost write had to do with a fault, or with another call.

Nearly every write of a run overlaps another, and comes before some fault. What tells the two apart
is what else its process stored: a process that dies takes its *last* writes with it, while a race
leaves gaps between writes that were kept. A store that is wiped loses the *first* writes, whichever
process made them.
"""

import bisect
import math
from collections.abc import Callable, Container
from typing import Literal

from msgspec import Struct

from mcpsup.chaos.history import CallRecord, Fault, History, ProcessRecord

Cause = Literal["process_end", "wiped", "overlap", "none"]


class Suspect(Struct, frozen=True):
    """A write that is lost, or there when it should not be, with its likely cause."""

    call: CallRecord
    cause: Cause
    # For `process_end`, what ended it, which may also be a "crash" or the last "restart".
    # For `wiped`, the last before a write was kept, or None if one process saw both sides.
    # Otherwise the latest fault before the call's end.
    fault: Fault | None
    overlapped: CallRecord | None  # a write that ran beside it, whatever the cause


def explain_losses(
    server: str, lost: list[CallRecord], stored: Container[int], read_at: float, history: History
) -> list[Suspect]:
    calls = [call for call in history.calls if call.server == server]
    before, partners = _last_fault_before(server, history), _overlaps(server, stored, history)
    processes = {one.number: one for one in history.processes}
    ran_in = {number: ran[-1] for number, ran in history.effects.items() if ran}
    last_kept = {ran_in.get(call.number): call.began for call in calls if call.number in stored}

    def ending(call: CallRecord) -> Fault | None:
        """What ended its process, unless that process has stored a later write."""
        process = processes.get(ran_in.get(call.number, -1))
        if process is None or process.ended > read_at:
            return None
        is_last = last_kept.get(process.number, -math.inf) < call.ended
        return _end_of(process, history) if is_last else None

    suspects = []
    if first := next((call for call in calls if call.number in stored), None):
        older = [call for call in lost if call.ended <= first.ended]
        newer = [call for call in lost if call.ended > first.ended]
        makers = {ran_in.get(call.number) for call in older}
        # A server that saves late would lose the last writes of later processes too.
        saves_late = any(
            ending(call) and partners.get(call.number, call).number not in stored for call in newer
        )
        if len(makers) > 1 and not saves_late:
            fault = None if ran_in.get(first.number) in makers else before(first)
            suspects = [Suspect(call, "wiped", fault, partners.get(call.number)) for call in older]
            lost = newer
    has_race = any(call.number in partners and not ending(call) for call in lost)
    for call in lost:
        partner, end = partners.get(call.number), ending(call)
        # A race that is seen elsewhere also explains the loser of a process's last pair.
        if partner and (end is None or (has_race and partner.number in stored)):
            suspects.append(Suspect(call, "overlap", before(call), partner))
        else:
            cause: Cause = "process_end" if end else "none"
            suspects.append(Suspect(call, cause, end or before(call), partner))
    return suspects


def explain_extras(
    server: str, calls: list[CallRecord], stored: Container[int], history: History
) -> list[Suspect]:
    """What came before each phantom or duplicate."""
    before, partners = _last_fault_before(server, history), _overlaps(server, stored, history)
    return [Suspect(one, "none", before(one), partners.get(one.number)) for one in calls]


def _last_fault_before(server: str, history: History) -> Callable[[CallRecord], Fault | None]:
    faults = [one for one in history.faults if one.server == server]

    def find(call: CallRecord) -> Fault | None:
        index = bisect.bisect_right(faults, call.ended, key=lambda one: one.time)
        return faults[index - 1] if index else None

    return find


def _end_of(process: ProcessRecord, history: History) -> Fault:
    if process.fatal_fault is not None:
        return process.fatal_fault
    for time, server in history.commands:
        if server == process.server and time <= process.ended:
            return Fault(time, server, "restart")
    return Fault(process.ended, process.server, "crash")


def _overlaps(server: str, stored: Container[int], history: History) -> dict[int, CallRecord]:
    """For each call, a write that was open at the same time: if possible, one that was stored."""
    config = history.configs[server]
    if config.max_concurrency * config.replicas == 1:
        return {}  # calls overlap only in our queue
    partners: dict[int, CallRecord] = {}
    running: list[CallRecord] = []  # never more than there are callers
    for call in history.calls:
        if call.server == server and (call.is_write or call.marker):
            running = [one for one in running if one.ended > call.began]
            for other in running:
                for one, partner in ((call, other), (other, call)):
                    if one.number not in partners or partner.number in stored:
                        partners[one.number] = partner
            running.append(call)
    return partners
