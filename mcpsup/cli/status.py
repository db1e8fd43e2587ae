"""The `status` and `top` commands, which show a running instance's servers."""

import math
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Final

import click
import trio
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mcpsup.cli import instances
from mcpsup.cli.control import log_line
from mcpsup.cli.instances import instance_options
from mcpsup.cli.runner import json_option, run, say_json
from mcpsup.observe.events import in_flight
from mcpsup.protocol.codec import Json
from mcpsup.text import megabytes, printable
from mcpsup.transports.base import CallInFlight

_HISTORY: Final = 20  # seconds
_BARS: Final = "▁▂▃▄▅▆▇█"
_COLOURS: Final = {"ready": "green", "idle": "cyan", "failed": "red", "disabled": "dim"}
_NUMBERS: Final = ("pid", "uptime", "restarts", "memory", "calls", "failed", "latency")


@click.command()
@instance_options
@json_option
def status(path: str | None, pid: int | None, as_json: bool) -> None:
    """Show each server of a running mcpsup."""

    async def main() -> int:
        report = await (await instances.require(path, pid)).ask("status")
        if as_json:
            say_json(report)
        else:
            _console().print(Group(_heading(report), _table(report, {}), *_failures(report)))
        return 0

    run(main)


@click.command()
@instance_options
def top(path: str | None, pid: int | None) -> None:
    """Watch the servers and what happens to them. Ctrl-C ends it."""
    watching = trio.CancelScope()

    async def main() -> int:
        handle, console = await instances.require(path, pid), _console()
        history: dict[str, deque[Json]] = defaultdict(lambda: deque(maxlen=_HISTORY + 1))
        with (
            watching,
            Live(console=console, screen=console.is_terminal, auto_refresh=False) as live,
        ):
            while True:
                report = await handle.ask("status")
                for name, server in report["servers"].items():
                    history[name].append(server)
                live.update(_frame(report, history), refresh=True)
                if not console.is_terminal:
                    break
                await trio.sleep(1)
        return 0

    run(main, on_signal=watching.cancel)


def _console() -> Console:
    """A console for our stdout. In a pipe, no line is cut to a width."""
    return Console(width=None if sys.stdout.isatty() else 10_000, markup=False, highlight=False)


def _frame(report: Json, history: Mapping[str, deque[Json]]) -> Group:
    recent = [log_line(record).partition("\n")[0] for record in report["recent"]]
    lines = [Text(printable(line), no_wrap=True, overflow="ellipsis") for line in recent]
    return Group(_heading(report), _table(report, history), Text(), *lines)


def _heading(report: Json) -> Text:
    return Text(instances.describe(report["instance"]) + "\n")


def _table(report: Json, history: Mapping[str, deque[Json]]) -> Table:
    table = Table("SERVER", "STATE", box=None, pad_edge=False)
    for title in _NUMBERS:
        table.add_column(title.upper(), justify="right", no_wrap=True)
    if history:
        table.add_column(f"LAST {_HISTORY} S", no_wrap=True)
    for name, server in report["servers"].items():
        state = Text(server["state"], _COLOURS.get(server["state"], "yellow"))
        activity = [_activity(history[name])] if history else []
        table.add_row(Text(printable(name)), state, *_numbers(server), *activity)
    return table


def _numbers(server: Json) -> list[str]:
    latency = server["latency"]
    return [
        str(server["pid"] or "-"),
        "-" if server["uptime"] is None else _age(server["uptime"]),
        f"{server['restarts']:,}",
        megabytes(server["memory"]) if server["memory"] else "-",
        f"{server['calls']:,}",
        f"{server['failed_calls']:,}",
        "-" if latency is None else f"{latency * 1000:,.{int(latency < 0.01)}f} ms",
    ]


def _activity(samples: deque[Json]) -> Text:
    """A bar for each second's calls, in red where there was trouble."""
    pairs = list(zip(samples, list(samples)[1:], strict=False))
    most = max([1, *(after["calls"] - before["calls"] for before, after in pairs)])
    bars = Text(" " * (_HISTORY - len(pairs)))
    for before, after in pairs:
        height = math.ceil(max(0, after["calls"] - before["calls"]) * (len(_BARS) - 1) / most)
        is_troubled = any(after[key] > before[key] for key in ("restarts", "failed_calls"))
        bars.append(_BARS[height], "red" if is_troubled else _COLOURS.get(after["state"], "yellow"))
    return bars


def _failures(report: Json) -> Iterable[Text]:
    for name, server in report["servers"].items():
        if reason := server.get("withheld_reason"):
            yield Text("\n" + printable(f"{name}: {reason}"))
        if pids := ", ".join(map(str, server.get("detached_pids", ()))):
            yield Text("\n" + printable(f"{name}: detached descendants outlived it: {pids}"))
            yield Text('  To end these with the server, set "killMode": "tree".')
        if date := server.get("fallback"):
            yield Text("\n" + printable(f"{name}: fallback: it runs as resolved at {date}"))
            yield Text(printable(f"  To try its newest release again: mcpsup restart {name}"))
        if failure := server["last_failure"]:
            yield Text("\n" + printable(f"{name}: last failure: {failure['cause']}"))
            if calls := [CallInFlight(**one) for one in failure.get("calls", ())]:
                yield Text(f"  {in_flight(calls)}")
            if server["state"] not in ("ready", "idle") or server.get("is_outdated"):
                evidence = [
                    *(f"stderr: {line}" for line in failure["stderr"][-3:]),
                    failure["remedy"],
                ]
                yield from (Text(f"  {printable(line)}") for line in evidence if line)


def _age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
