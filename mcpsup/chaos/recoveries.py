"""How long a server took to answer again after each fault, and where that time went."""

import bisect
import itertools
from typing import Final

from mcpsup.chaos.history import CallRecord, History
from mcpsup.observe.events import Event, ServerEnded, StateChanged
from mcpsup.observe.states import State
from mcpsup.protocol.codec import Json

# Until mcpsup had seen the end; its waits before starts; and the server's own starts.
PARTS: Final = ("detection", "backoff", "start")


def timeline(name: str, answered: list[CallRecord], history: History) -> list[Json]:
    """`answered` are the server's calls that got an answer, in the order in which they began."""
    first_ends = list(itertools.accumulate((call.ended for call in reversed(answered)), min))[::-1]
    # The other replicas answer meanwhile, so no recovery waits for a start.
    is_alone = history.configs[name].replicas == 1
    steps = [one for one in history.events if is_alone and _is_step(one[1], name)]
    entries = []
    for fault in [one for one in history.faults if one.server == name]:
        entry: Json = {"time": round(fault.time - history.began, 3), "fault": fault.kind}
        entry |= dict.fromkeys(("recovery", *PARTS))
        index = bisect.bisect_right(answered, fault.time, key=lambda call: call.began)
        if index < len(answered):
            back = first_ends[index]
            low, high = (
                bisect.bisect(steps, t, key=lambda one: one[0]) for t in (fault.time, back)
            )
            times = {"recovery": back - fault.time, **_parts(steps[low:high], fault.time, back)}
            entry |= {key: round(value, 4) for key, value in times.items()}
        entries.append(entry)
    return entries


def _is_step(event: Event, name: str) -> bool:
    is_ready = isinstance(event, StateChanged) and event.state is State.READY
    return event.server == name and (is_ready or isinstance(event, ServerEnded))


def _parts(steps: list[tuple[float, Event]], struck: float, back: float) -> dict[str, float]:
    """Each end is followed by a backoff, and then by a start, which lasts until the next step."""
    parts: dict[str, float] = {}
    for (time, event), until in zip(steps, [*(one[0] for one in steps[1:]), back], strict=False):
        if isinstance(event, ServerEnded):
            parts = parts or {"detection": time - struck, "backoff": 0, "start": 0}
            waited = min(event.retry_in or 0, until - time)
            parts["backoff"] += waited
            parts["start"] += until - time - waited
    return parts
