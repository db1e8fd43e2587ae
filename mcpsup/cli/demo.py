"""`demo`: the real supervisor, two bundled servers, a kill and a freeze."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import attrs
import click
import trio

from mcpsup.cli.running import FAILED, json_option, run, say, say_json
from mcpsup.config.variables import literal
from mcpsup.embed.opening import open_supervisor
from mcpsup.embed.supervisor import Supervisor
from mcpsup.errors import Error
from mcpsup.supervision.events import Event, ServerEnded
from mcpsup.text import count

_CALLS: Final = 60
_PAUSE: Final = 0.03
_TIME_LIMIT: Final = 15
_KILL_AT_CALL: Final = 12
_FREEZE_AT_CALL: Final = 45


@attrs.define
class _Tally:
    """What one caller saw."""

    answered: int = 0
    failures: list[str] = attrs.Factory(list)
    slowest: float = 0
    told_of_restart: int = 0


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Kill one bundled server and freeze another, under a stream of calls."""
    began = time.time()
    timeline: list[dict[str, Any]] = []

    def note(text: str) -> None:
        timeline.append({"time": round(time.time() - began, 3), "text": text})
        if not as_json:
            say(f"{timeline[-1]['time']:6.2f} s  {text}")

    async def main() -> int:
        with tempfile.TemporaryDirectory(prefix="mcpsup-demo-") as folder:
            report = await _perform(Path(folder, "notes.txt"), note)
        if as_json:
            say_json({**report, "timeline": timeline})
        else:
            _print(report)
        return 0 if report["ok"] else FAILED

    run(main)


async def _perform(notes: Path, note: Callable[[str], None]) -> dict[str, Any]:
    def on_event(event: Event) -> None:
        if not finished:
            note(
                f"{event.server}: {event.failure.cause}"
                if isinstance(event, ServerEnded)
                else str(event)
            )

    finished = False
    tallies = {"clock": _Tally(), "notes": _Tally()}
    notes.touch()
    async with open_supervisor(_config(notes), strict=True, on_event=on_event) as sup:
        with trio.move_on_after(_TIME_LIMIT):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_read_the_clock, sup, tallies["clock"], note)
                nursery.start_soon(_write_notes, sup, tallies["notes"], note)
        restarts = {name: status.restarts for name, status in sup.status().items()}
        finished = True
    once = notes.read_text().split() == [str(number) for number in range(_CALLS)]
    answered = all(tally.answered == _CALLS for tally in tallies.values())
    return {
        "ok": once and answered and all(restarts.values()),
        "each_write_ran_once": once,
        "servers": {
            name: {"restarts": restarts[name], **attrs.asdict(tally)}
            for name, tally in tallies.items()
        },
    }


def _config(notes: Path) -> dict[str, Any]:
    script = ["-I", "-S", literal(str(Path(__file__).with_name("demo_server.py")))]
    return {
        "savedCatalog": False,
        "defaults": {
            "command": literal(sys.executable),
            "timeout": 8,
            # Far quicker than the defaults, to keep the demo short.
            "health": {"interval": 0.3, "timeout": 0.4},
        },
        "mcpServers": {
            "clock": {"args": [*script, "clock"]},
            "notes": {"args": [*script, "notes", literal(str(notes))]},
        },
    }


async def _read_the_clock(sup: Supervisor, tally: _Tally, note: Callable[[str], None]) -> None:
    for number in range(_CALLS):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_call, sup, tally, "clock__now", {})
            await trio.sleep(_PAUSE / 2)
            if number == _KILL_AT_CALL:
                note(">>> killing clock in the middle of a read (SIGKILL)")
                _signal(sup, "clock", signal.SIGKILL)


async def _write_notes(sup: Supervisor, tally: _Tally, note: Callable[[str], None]) -> None:
    for number in range(_CALLS):
        if number == _FREEZE_AT_CALL:
            note(">>> freezing notes while writes keep coming (SIGSTOP)")
            _signal(sup, "notes", signal.SIGSTOP)
        await trio.sleep(_PAUSE)
        await _call(sup, tally, "notes__append", {"text": str(number)})


def _signal(sup: Supervisor, server: str, number: signal.Signals) -> None:
    if pid := sup.status()[server].pid:
        os.kill(pid, number)


async def _call(sup: Supervisor, tally: _Tally, tool: str, arguments: dict[str, str]) -> None:
    began = trio.current_time()
    try:
        result = await sup.call_tool(tool, arguments)
    except Error as error:
        tally.failures.append(str(error))
    else:
        tally.answered += 1
        tally.told_of_restart += result.restarted
    tally.slowest = max(tally.slowest, trio.current_time() - began)


def _print(report: dict[str, Any]) -> None:
    say("\nWhat the callers saw:")
    for name, seen in report["servers"].items():
        say(
            f"  {name}: {seen['answered']} of {_CALLS} calls answered, the slowest in "
            f"{seen['slowest']:.2f} s; told of {count(seen['told_of_restart'], 'restart')}"
        )
        for failure in seen["failures"]:
            say(f"    {failure}")
    once = report["each_write_ran_once"]
    say(f"  {'Each write ran' if once else 'Not every write ran'} exactly once, and in order.")
    say("PASS" if report["ok"] else "FAIL")
