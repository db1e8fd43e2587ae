"""The report for a terminal, and the tables and phrases that the HTML page shares with it."""

from collections.abc import Iterator
from typing import Final

from mcpsup.chaos.recoveries import PARTS
from mcpsup.protocol.codec import Json
from mcpsup.text import count, printable, seconds

_EXAMPLES: Final = 3


def lines(report: Json) -> Iterator[str]:
    for name, server in report["servers"].items():
        yield f"\n{printable(name)}"
        for one in server["timeline"]:
            end = "no recovery" if one["recovery"] is None else f"back in {took(one['recovery'])}"
            if one["start"] is not None:
                end += f" ({', '.join(f'{part} {took(one[part])}' for part in PARTS)})"
            yield f"  {one['time']:6.2f} s  {one['fault']:8}{end}"
    for titles, rows in filter(lambda table: table[1], tables(report).values()):
        table = [titles, *([printable(cell) for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    yield ""
    yield from verdict(report)


def verdict(report: Json) -> Iterator[str]:
    yield from map(printable, _problems(report))
    facts = [count(report[key], noun) for key, noun in (("calls", "call"), ("faults", "fault"))]
    facts.append(count(report["violation_count"], "violation"))
    yield f"{'PASS' if report['ok'] else 'FAIL'}: {', '.join(facts)}"


def _problems(report: Json) -> Iterator[str]:
    yield from (f"note: {note}" for note in report["notes"])
    for one in other_violations(report):
        yield f"violation of {one['rule']}: {one['server'] or 'mcpsup'}: {one['message']}"
    for name, server in report["servers"].items():
        if down := server["down"]:
            yield f"{name} stayed down: {down['cause']}"
            yield from (f"  stderr: {line}" for line in down["stderr"])
            yield from [f"  {down['remedy']}"] if down["remedy"] else []
    for finding in report["findings"]:
        yield f"violation of durability: {finding['server']}: {finding['message']}"
        for one in finding["writes"][:_EXAMPLES]:
            yield f"  {one['marker']} at {seconds(one['time'])}: {circumstances(one, finding)}"
        if (more := len(finding["writes"]) - _EXAMPLES) > 0:
            yield f"  and {more:,} more, which --json lists"
        yield f"  Try this: {finding['remedy']}"


def other_violations(report: Json) -> list[Json]:
    """Those of `durability` are shown as findings, which say more."""
    return [one for one in report["violations"] if one["rule"] != "durability"]


def circumstances(write: Json, finding: Json) -> str:
    fault = write["fault"] and f"the {write['fault']} at {seconds(write['fault_time'])}"
    if finding["cause"] == "process_end":
        return f"answered, and then its process ended with {fault}"
    if finding["cause"] == "wiped":
        return f"gone with all that came before {fault or 'the first write that was kept'}"
    if finding["cause"] == "overlap":
        return f"call {write['call']} overlapped call {write['overlapped']}"
    return f"after {fault}" if fault else "before any fault"


def tables(report: Json) -> dict[str, tuple[list[str], list[list[str]]]]:
    """The figures of all servers, as titles and rows."""
    calls, recoveries, writes = [], [], []
    for name, server in report["servers"].items():
        failures = server["failures"].items()
        errors = server["tool_errors"], server["server_errors"]
        unanswered = [f"{n:,} {kind}" for kind, n in failures if not kind.endswith("_error")]
        numbers = [f"{one:,}" for one in (server["calls"], server["succeeded"], *errors)]
        calls.append(
            [name, *numbers, f"{server['availability']:.2%}", ", ".join(unanswered) or "0"]
        )
        times = [*server["recovery"].values(), *server["recovery_parts"].values()]
        recoveries.append([name, str(len(server["timeline"])), *map(took, times)])
        if tally := server["writes"]:
            exact = [f"{tally[key]:,}" for key in ("acknowledged", "lost", "phantom", "duplicate")]
            stored = f" ({tally['uncertain_stored']:,} stored)" if tally["uncertain"] else ""
            writes.append([name, *exact, f"{tally['uncertain']:,}{stored}"])
    outcomes = ["Succeeded", "Tool errors", "Server errors", "Answered", "Unanswered"]
    medians = [f"Restart p50: {PARTS[0]}", *PARTS[1:]]
    kinds = ["Lost", "Phantom", "Duplicate", "Uncertain"]
    return {
        "Calls": (["Server", "Calls", *outcomes], calls),
        "Recovery": (
            ["Server", "Faults", "Recovery p50", "p90", "p99", "max", *medians],
            recoveries,
        ),
        "Writes": (["Server", "Acknowledged writes", *kinds], writes),
    }


def took(value: float | None) -> str:
    return "-" if value is None else seconds(value) if value >= 1 else f"{value * 1000:.0f} ms"
