"""The `chaos` command, which injects faults into servers and reports how they recover."""

import json
import math
import os
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from mcpsup.chaos import html_report, report, text_report
from mcpsup.chaos.faults import FAULTS
from mcpsup.chaos.history import Fault
from mcpsup.chaos.plan import Plan
from mcpsup.cli.config_options import config_options, load
from mcpsup.cli.runner import FAILED, json_option, run, say, say_json
from mcpsup.config.values import positive_duration
from mcpsup.errors import ConfigError, Error
from mcpsup.observe.events import CallResent, Event, ServerEnded, StateChanged
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json
from mcpsup.text import printable, quoted, seconds


def _faults(text: str) -> list[str]:
    if text == "none":
        return []
    names = list(FAULTS) if text == "all" else [name.strip() for name in text.split(",")]
    if not set(names) <= set(FAULTS):
        raise ValueError(f"expected all, none, or some of {','.join(FAULTS)}")
    return names


@click.command()
@config_options
@click.option(
    "--call",
    "calls",
    nargs=2,
    multiple=True,
    metavar="TOOL JSON",
    help="Call this tool over and over, for real. In a string, {n} is the call's number, "
    "and {id} a unique marker.",
)
@click.option(
    "--verify",
    nargs=2,
    multiple=True,
    metavar="TOOL JSON",
    help="After healing, call this tool. Its result must hold the marker of every write that "
    "succeeded, and of none that did not run.",
)
@click.option(
    "--duration", type=positive_duration, default="30s", metavar="DURATION", show_default=True
)
@click.option("--seed", type=int, help="Repeat a run's choice of faults.")
@click.option("--faults", type=_faults, default=",".join(FAULTS), metavar="LIST", show_default=True)
@click.option(
    "--report", "page_path", type=click.Path(dir_okay=False), help="Also write an HTML page."
)
@click.option(
    "--min-availability",
    type=click.FloatRange(0, 100),
    default=0,
    metavar="PERCENT",
    help="Fail if a server answers fewer of its calls.",
)
@click.option(
    "--max-recovery", type=positive_duration, metavar="DURATION", help="Fail if one takes longer."
)
@json_option
def chaos(
    path: str | None,
    dialect: str | None,
    calls: Sequence[tuple[str, str]],
    verify: Sequence[tuple[str, str]],
    duration: float,
    seed: int | None,
    faults: list[str],
    page_path: str | None,
    min_availability: float,
    max_recovery: float | None,
    as_json: bool,
) -> None:
    """Start the servers, break them under load, and judge how they recover."""
    seed = secrets.randbelow(10**6) if seed is None else seed

    async def main() -> int:
        from mcpsup.chaos.run import perform

        config = load(path, dialect)
        plan = Plan(
            calls=list(map(_read_call, calls)),
            verify=list(map(_read_call, verify)),
            duration=duration,
            seed=seed,
            faults=faults,
        )
        if page_path is not None and not Path(page_path).parent.is_dir():
            raise ConfigError(f"the folder for {page_path} does not exist")
        if page_path and os.path.realpath(page_path) in map(os.path.realpath, config.files):
            raise ConfigError(f"{page_path} is part of the config. Name another file for --report.")
        if math.isnan(min_availability):
            raise ConfigError("--min-availability takes a number from 0 to 100")
        say(f"Seed {seed}, for {seconds(duration)}", err=True)
        history = await perform(config, plan, narrator(lambda line: say(line, err=True)))
        figures = report.summarise(history, seed, min_availability, max_recovery or math.inf)
        if as_json:
            say_json(figures)
        else:
            say("\n".join(text_report.lines(figures)))
        try:
            if page_path is not None:
                Path(page_path).write_text(html_report.render(figures), encoding="utf-8")
        except OSError as error:
            raise Error(f"{page_path} cannot be written: {error.strerror}") from None
        return 0 if figures["ok"] else FAILED

    run(main)


def _read_call(written: tuple[str, str]) -> tuple[str, Json]:
    try:
        if isinstance(arguments := json.loads(written[1]), dict):
            return written[0], arguments
    except (ValueError, RecursionError) as error:
        problem = f"are not JSON: {error}{spelling.advice_for_json(written[1])}"
        raise ConfigError(f"the arguments for {quoted(written[0])} {problem}") from None
    raise ConfigError(f"the arguments for {quoted(written[0])} must be a JSON object")


def narrator(tell: Callable[[str], None]) -> Callable[[Event | Fault, float], None]:
    """Turns faults, and what comes of them, into lines."""

    def narrate(what: Event | Fault, time: float) -> None:
        if isinstance(what, Fault):
            text = f">>> {what.kind} {printable(what.server)}"
        elif isinstance(what, ServerEnded):
            text = f"{printable(str(what.server))}: {what.failure.cause}"
        elif isinstance(what, CallResent) or (
            isinstance(what, StateChanged) and what.state == "ready"
        ):
            text = str(what)
        else:
            return
        tell(f"{time:6.2f} s  {text}")

    return narrate
