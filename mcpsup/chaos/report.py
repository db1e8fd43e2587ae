"""A history as figures: the JSON report, from which the others are drawn."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Final

import attrs

from mcpsup.chaos import durability, recoveries
from mcpsup.chaos.checker import Violation, check
from mcpsup.chaos.faults import FATAL
from mcpsup.chaos.findings import Finding
from mcpsup.chaos.history import CallRecord, History
from mcpsup.observe.events import ServerEnded
from mcpsup.protocol.codec import Json
from mcpsup.text import count, quoted, seconds

_SHOWN: Final = 100  # violations; a broken rule may be broken by every call
_SLICES: Final = 120
_STDERR_LINES: Final = 20


def summarise(
    history: History, seed: int, min_availability: float = 0, max_recovery: float = math.inf
) -> Json:
    verdict = durability.judge(history)
    servers = {name: _server(name, history, verdict.writes.get(name)) for name in history.configs}
    violations = [
        Violation("durability", one.server, f"{one.message} {one.remedy}")
        for one in verdict.findings
    ]
    violations += check(history)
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
        "verify_time": history.verify_began and round(history.verify_began - history.began, 3),
        "faults": len(history.faults),
        "calls": len(history.calls),
        "violations": [attrs.asdict(one) for one in violations[:_SHOWN]],
        "violation_count": len(violations),
        "findings": [_finding(one, history.began) for one in verdict.findings],
        "notes": [note for name in servers for note in _notes(name, history)] + verdict.notes,
        "servers": servers,
    }


def _notes(name: str, history: History) -> Iterator[str]:
    """What breaks no rule, but should not be taken for a clean run."""
    ends = len(_ends(name, history))
    fatal = sum(one.server == name and one.kind in FATAL for one in history.faults)
    if ends > fatal and not history.configs[name].is_remote:
        yield f"{name} ended {count(ends - fatal, 'time')} by itself, not by a fault"
    answers = [one for one in history.calls if one.server == name and one.is_answered]
    totals = Counter(one.tool for one in answers)
    for tool, errors in Counter(one.tool for one in answers if not one.succeeded).items():
        if 2 * errors > totals[tool]:
            share = "only" if errors == totals[tool] else "mostly"
            yield (
                f"{name} answered {tool} {share} with errors ({errors:,} of {totals[tool]:,}), "
                f"first with {quoted(history.errors.get((name, tool), ''))}. "
                "Check the arguments of --call, and whether a fault has spoilt the server's data."
            )


def _ends(name: str, history: History) -> list[ServerEnded]:
    """Those of its processes, up to the one that `--verify` ends."""
    last = min((time for time, server in history.commands if server == name), default=math.inf)
    return [
        event
        for time, event in history.events
        if isinstance(event, ServerEnded) and event.server == name and time < last
    ]


def _finding(finding: Finding, began: float) -> Json:
    return {
        "server": finding.server,
        "kind": finding.kind,
        "cause": finding.suspects[0].cause if finding.kind == "lost" else None,
        "message": finding.message,
        "remedy": finding.remedy,
        "writes": [
            {
                "call": one.call.number,
                "tool": one.call.tool,
                "marker": one.call.marker,
                "time": round(one.call.ended - began, 3),
                "outcome": one.call.outcome,
                "fault": one.fault and one.fault.kind,
                "fault_time": one.fault and round(one.fault.time - began, 3),
                "overlapped": one.overlapped and one.overlapped.number,
            }
            for one in finding.suspects
        ],
    }


def _server(name: str, history: History, writes: Json | None) -> Json:
    calls = [call for call in history.calls if call.server == name]
    good = [call for call in calls if call.is_answered]
    timeline = recoveries.timeline(name, good, history)
    outcomes = Counter(outcome for call in calls for outcome in call.outcomes)
    down = history.down.get(name)
    errors = _traffic([call for call in good if not call.succeeded], history)
    return {
        "calls": len(calls),
        "answered": len(good),
        "succeeded": outcomes["ok"],
        "tool_errors": outcomes["tool_error"],
        "server_errors": outcomes["server_error"],
        "availability": len(good) / max(len(calls), 1),
        "failures": {kind: number for kind, number in outcomes.most_common() if kind != "ok"},
        "restarts": sum(one.retry_in is not None for one in _ends(name, history)),
        "recovery": {
            label: _percentile(timeline, "recovery", share)
            for label, share in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1))
        },
        "recovery_parts": {part: _percentile(timeline, part, 0.5) for part in recoveries.PARTS},
        "down": down
        and {"cause": down.cause, "stderr": [*down.stderr[-_STDERR_LINES:]], "remedy": down.remedy},
        "writes": writes,
        "timeline": timeline,
        "traffic": _traffic(calls, history),
        "error_traffic": [answered for answered, _ in errors],
    }


def _percentile(timeline: list[Json], key: str, share: float) -> float | None:
    times: list[float] = sorted(one[key] for one in timeline if one[key] is not None)
    return times[math.ceil(share * len(times)) - 1] if times else None


def _traffic(calls: list[CallRecord], history: History) -> list[list[int]]:
    """For each equal slice of the run, how many calls were answered in it, and how many failed."""
    slices, length = [[0, 0] for _ in range(_SLICES)], history.ended - history.began
    for call in calls:
        position = (min(call.ended, history.ended) - history.began) / length
        slices[min(int(position * _SLICES), _SLICES - 1)][not call.is_answered] += 1
    return slices
