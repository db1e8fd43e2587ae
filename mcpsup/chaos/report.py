"""A history as figures: the JSON report, from which the others are drawn."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Final

import attrs

from mcpsup.chaos.checker import Violation, check
from mcpsup.chaos.faults import FATAL
from mcpsup.chaos.history import CallRecord, History
from mcpsup.observe.events import ServerEnded
from mcpsup.protocol.codec import Json
from mcpsup.text import count, seconds

_SHOWN: Final = 100  # violations; a broken rule may be broken by every call
_SLICES: Final = 120


def summarise(
    history: History, seed: int, min_availability: float = 0, max_recovery: float = math.inf
) -> Json:
    servers = {name: _server(name, history) for name in history.configs}
    violations = check(history)
    for name, server in servers.items():
        if (percent := 100 * server["availability"]) < min_availability:
            message = f"{percent:.2f}% of calls were answered, not {min_availability:g}%"
            violations.append(Violation("availability", name, message))
        if (slowest := server["recovery"]["max"] or 0) > max_recovery:
            message = f"a recovery took {seconds(slowest)}, not {seconds(max_recovery)}"
            violations.append(Violation("recovery_time", name, message))
    return {
        "ok": not violations,
        "seed": seed,
        "duration": round(history.ended - history.began, 3),
        "faults": len(history.faults),
        "calls": len(history.calls),
        "violations": [attrs.asdict(one) for one in violations[:_SHOWN]],
        "violation_count": len(violations),
        "notes": [note for name in servers for note in _notes(name, history)],
        "servers": servers,
    }


def _notes(name: str, history: History) -> Iterator[str]:
    """What breaks no rule, but should not be taken for a clean run."""
    ends = sum(isinstance(one, ServerEnded) and one.server == name for _, one in history.events)
    fatal = sum(one.server == name and one.kind in FATAL for one in history.faults)
    if ends > fatal and not history.configs[name].is_remote:
        yield f"{name} ended {count(ends - fatal, 'time')} by itself, not by a fault"
    answers = {one.outcomes[0] for one in history.calls if one.server == name and one.is_answered}
    if answers and "ok" not in answers:
        yield f"{name} answered only with errors. Check the tools and arguments of --call."


def _server(name: str, history: History) -> Json:
    calls = [call for call in history.calls if call.server == name]
    good = [call for call in calls if call.is_answered]
    timeline = []
    for fault in [one for one in history.faults if one.server == name]:
        back = min((call.ended for call in good if call.began > fault.time), default=None)
        recovery = None if back is None else round(back - fault.time, 4)
        timeline.append(
            {
                "time": round(fault.time - history.began, 3),
                "fault": fault.kind,
                "recovery": recovery,
            }
        )
    times = sorted(one["recovery"] for one in timeline if isinstance(one["recovery"], float))
    outcomes = Counter(outcome for call in calls for outcome in call.outcomes)
    ends = [event for _, event in history.events if isinstance(event, ServerEnded)]
    return {
        "calls": len(calls),
        "answered": len(good),
        "availability": len(good) / max(len(calls), 1),
        "failures": {kind: number for kind, number in outcomes.most_common() if kind != "ok"},
        "restarts": sum(event.server == name and event.retry_in is not None for event in ends),
        "recovery": {
            label: times[math.ceil(share * len(times)) - 1] if times else None
            for label, share in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1))
        },
        "timeline": timeline,
        "traffic": _traffic(calls, history),
    }


def _traffic(calls: list[CallRecord], history: History) -> list[list[int]]:
    """For each equal slice of the run, how many calls were answered in it, and how many failed."""
    slices, length = [[0, 0] for _ in range(_SLICES)], history.ended - history.began
    for call in calls:
        position = (min(call.ended, history.ended) - history.began) / length
        slices[min(int(position * _SLICES), _SLICES - 1)][not call.is_answered] += 1
    return slices
