"""The `check` command, which starts each server once and reports on it."""

import contextlib
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final

import attrs
import click

from mcpsup.addresses import is_url
from mcpsup.cli.config_options import complete_configured, config_options, load
from mcpsup.cli.runner import BAD_USAGE, FAILED, json_option, run, say, say_json
from mcpsup.cli.typed_server import ServerCommand, TypedServer, server_options
from mcpsup.config.model import Config
from mcpsup.config.selection import selected
from mcpsup.errors import ConfigError
from mcpsup.library import server_check
from mcpsup.library.server_check import Report
from mcpsup.library.values import Prompt, Tool
from mcpsup.observe.states import State
from mcpsup.text import count, printable, quoted, seconds, shorten, suggestion, summary

_COLOURS: Final = {"ok": "green", "failed": "red", "disabled": "yellow", "untrusted": "yellow"}
_LABEL_WIDTH: Final = 14


@click.command(cls=ServerCommand)
@config_options
@server_options
@json_option
@click.argument(
    "servers",
    nargs=-1,
    metavar="[SERVER... | -- COMMAND... | URL]",
    shell_complete=complete_configured,
)
def check(
    path: str | None,
    dialect: str | None,
    as_json: bool,
    servers: Sequence[str],
    command: Sequence[str],
    **given: Any,
) -> None:
    """Start servers once, and report what each offers or why it fails.

    It checks every server of the config, or those named. A command or a URL needs no config, and
    runs as under `wrap`.

    Example: mcpsup check -- uvx mcp-server-time
    """
    if not command and any(map(is_url, servers)):
        servers, command = (), servers
    if command and (servers or path or dialect):
        raise click.UsageError("a command or a URL is checked alone, without a config or names")
    if not command and any(given.values()):
        raise click.UsageError("--set, --env, --header and --transport need a command or a URL")
    typed = TypedServer(command, **given) if command else None

    async def main() -> int:
        if typed:
            config = attrs.evolve(typed.alone(), name_template="{name}")
        else:
            config = _named(load(path, dialect), servers)
        problems = [one.problem for one in config.servers.values() if one.problem]
        invalid = [problem.message for problem in problems if problem.invalid]
        for message in invalid:
            say(f"error: {message}", err=True)
        for warning in config.warnings:
            say(f"warning: {warning}", err=True)
        reports = await check_with_progress(config)
        if as_json:
            by_name = {name: _as_json(report) for name, report in reports.items()}
            say_json({"servers": by_name, "warnings": config.warnings})
        else:
            _print(reports)
        if invalid:
            return BAD_USAGE
        is_well = all(report.verdict in ("ok", "disabled") for report in reports.values())
        return 0 if is_well else FAILED

    run(main)


def _named(config: Config, names: Sequence[str]) -> Config:
    for name in names:
        if name not in config.servers:
            advice = suggestion(name, config.servers) or " To check a command, put -- before it."
            raise ConfigError(
                f"{config.path or 'the config'} has no server {quoted(name)}.{advice}"
            )
    return selected(config, names)


async def check_with_progress(config: Config) -> dict[str, Report]:
    with _progress(config) as on_done:
        return await server_check.check(config, on_done)


@contextlib.contextmanager
def _progress(config: Config) -> Iterator[Callable[[str, State], None]]:
    """A line for each server as its start ends and, on a terminal, a spinner for the rest."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    names = [name for name, server in config.servers.items() if not server.is_off]
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    live = sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, disable=not live) as progress:
        tasks = {name: progress.add_task(f"{printable(name)}: starting") for name in names}

        def on_done(name: str, state: State) -> None:
            progress.remove_task(tasks.pop(name))
            console.print(f"[{len(names) - len(tasks)}/{len(names)}] {printable(name)}: {state}")

        yield on_done


def print_report(name: str, report: Report) -> None:
    verdict = click.style(report.verdict, fg=_COLOURS[report.verdict])
    click.echo(f"\n{click.style(printable(name), bold=True)}: {verdict}")
    for label, lines in _rows(report):
        for number, line in enumerate(filter(None, lines)):
            say(f"  {'' if number else label:{_LABEL_WIDTH}}{printable(line)}")


def _print(reports: dict[str, Report]) -> None:
    for name, report in reports.items():
        print_report(name, report)
    verdicts = [report.verdict for report in reports.values()]
    tally = [f"{verdicts.count(verdict)} {verdict}" for verdict in _COLOURS if verdict in verdicts]
    total = count(len(reports), "server")
    say(f"\n{total}: {', '.join(tally)}" if tally else f"\n{total}")


def _rows(report: Report) -> Iterator[tuple[str, Sequence[str | None]]]:
    status = report.status
    if status.state is State.READY:
        identity = (str(status.identity.get(key, "")) for key in ("name", "version"))
        yield "identity", [shorten(" ".join(identity).strip(), 200)]
        yield "fallback", [status.fallback and f"as resolved at {status.fallback}"]
        yield "transport", [status.transport]
        yield "revision", [status.revision]
        yield "started in", [seconds(status.start_duration or 0)]
        yield "capabilities", [", ".join(status.capabilities)]
        yield "instructions", _wrapped(summary(status.instructions, 400))
        yield "tools", _names(report.tools) or ["none"]
        yield "starting set", _wrapped(", ".join(report.starting_tools or ()))
        yield "prompts", _names(report.prompts)
        if report.resources or report.resource_templates:
            templates = count(len(report.resource_templates), "template")
            yield "resources", [f"{len(report.resources):,}, and {templates}"]
        yield "stray stdout", status.stray_stdout
    elif failure := status.last_failure:
        yield "cause", [failure.cause]
        yield "executable", [failure.executable]
        yield "folder", [failure.folder]
        yield (
            "exit status",
            [failure.signal if failure.exit_status is None else str(failure.exit_status)],
        )
        yield "stray stdout", failure.stray_stdout
        yield "stderr", failure.stderr
        yield "remedy", [failure.remedy]
    for warning in report.warnings:
        yield "warning", [warning]


def _names(items: Sequence[Tool | Prompt]) -> list[str]:
    return _wrapped(f"{len(items):,}: {', '.join(item.name for item in items)}") if items else []


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 84, break_long_words=False, break_on_hyphens=False)


def _as_json(report: Report) -> dict[str, Any]:
    status, failure = report.status, report.status.last_failure
    return {
        "ok": report.ok,
        "verdict": report.verdict,
        "state": status.state,
        "identity": status.identity,
        "transport": status.transport,
        "revision": status.revision,
        "capabilities": status.capabilities,
        "instructions": status.instructions,
        "start_duration": status.start_duration,
        "fallback": status.fallback,
        "tools": [tool.name for tool in report.tools],
        "starting_tools": report.starting_tools,
        "prompts": [prompt.name for prompt in report.prompts],
        "resources": [resource.uri for resource in report.resources],
        "resource_templates": [template.uri_template for template in report.resource_templates],
        "stray_stdout": failure.stray_stdout if failure else status.stray_stdout,
        "warnings": report.warnings,
        "last_failure": attrs.asdict(failure) if failure else None,
    }
