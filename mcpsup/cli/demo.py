"""`demo`: a chaos run on three bundled servers, with two kills and one freeze."""

import sys
import tempfile
from pathlib import Path
from typing import Final

import click

from mcpsup.chaos import report, text_report
from mcpsup.chaos.history import Fault
from mcpsup.chaos.plan import Plan
from mcpsup.cli.chaos import narrator
from mcpsup.cli.runner import FAILED, json_option, run, say, say_json
from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.config.variables import literal
from mcpsup.protocol.codec import Json

_SCRIPT: Final = (
    Fault(0.5, "clock", "kill"),
    Fault(1, "bank", "kill"),
    Fault(1.5, "notes", "freeze"),
)


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Kill two bundled servers and freeze a third, under a stream of calls."""

    async def main() -> int:
        from mcpsup.chaos.run import perform

        calls = [("clock__now", {}), ("bank__balance", {}), ("notes__append", {"text": "{n}"})]
        login = ("bank__login", {"user": "ada", "password": "analytical"})
        plan = Plan(calls=calls, first_calls=[login], duration=2, script=_SCRIPT, callers=1)
        with tempfile.TemporaryDirectory(prefix="mcpsup-demo-") as folder:
            (notes := Path(folder, "notes.txt")).touch()
            history = await perform(
                _config(notes), plan, narrator(lambda line: say(line, err=as_json))
            )
            written = list(map(int, notes.read_text().split()))
        saved = [call.number for call in history.calls if call.is_write and call.is_answered]
        history.expect("effects", "notes", "the notes in its file", saved, written)
        refused = [one for one in history.calls if "tool_error" in one.outcomes]
        history.expect("recovery", "bank", "calls refused for want of a login", 0, len(refused))
        figures = report.summarise(history, seed=0, min_availability=100)
        (say_json if as_json else _print)(figures)
        return 0 if figures["ok"] else FAILED

    run(main)


def _config(notes: Path) -> Config:
    script = ["-I", "-S", literal(str(Path(__file__).with_name("demo_server.py")))]
    return load_config(
        {
            # Far quicker than the usual health check, to keep the demo short.
            "defaults": {
                "command": literal(sys.executable),
                "health": {"interval": 0.3, "timeout": 0.4},
            },
            "mcpServers": {
                "clock": {"args": [*script, "clock"]},
                "bank": {"args": [*script, "bank"], "restoreTools": ["login"]},
                "notes": {"args": [*script, "notes", literal(str(notes))]},
            },
        }
    )


def _print(figures: Json) -> None:
    say("\nWhat the callers saw:")
    for name, seen in figures["servers"].items():
        waited = text_report.took(seen["recovery"]["max"])
        say(f"  {name}: {seen['answered']} of {seen['calls']} calls answered; back in {waited}")
    if figures["ok"]:
        say("  Each write ran exactly once, and in order.")
        say("  They logged in to the bank once, and were still logged in after its crash.")
    say("\n".join(text_report.verdict(figures)))
