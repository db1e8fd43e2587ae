"""The `tools` and `call` commands, which list tools and call one."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Final

import attrs
import click
import trio

from mcpsup.catalog.names import Naming
from mcpsup.cli import instances
from mcpsup.cli.config_options import config_options, is_discoverable, load
from mcpsup.cli.runner import FAILED, json_option, options, run, say, say_json
from mcpsup.config import values
from mcpsup.config.model import Config
from mcpsup.control import tool_commands
from mcpsup.control.client import PATIENCE, Gone, InstanceClient
from mcpsup.errors import ConfigError, Error
from mcpsup.library.opening import open_supervisor
from mcpsup.library.server_check import without_restarts
from mcpsup.observe.events import Event, Warned
from mcpsup.platform import spelling
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import printable, quoted, summary

_shared_options: Final = options(
    config_options,
    instances.pid_option,
    click.option("--standalone", is_flag=True, help="Start servers even if mcpsup is running."),
    json_option,
)


@click.command()
@_shared_options
@click.argument("query", nargs=-1)
def tools(
    path: str | None,
    dialect: str | None,
    pid: int | None,
    standalone: bool,
    as_json: bool,
    query: Sequence[str],
) -> None:
    """List the tools, or search the tools and resources for QUERY."""

    async def main() -> int:
        if handle := await _instance(path, pid, standalone):
            answer = await handle.ask("tools", query=" ".join(query))
            for name, why in answer.get("withheld", {}).items():
                say(f"warning: {printable(name)}: {why}", err=True)
        else:
            config = without_restarts(load(path, dialect))
            async with open_supervisor(config, on_event=_show_warning) as sup:
                answer = await tool_commands.tools(sup, " ".join(query))
        (say_json if as_json else _print_found)(answer["found"])
        for name, why in answer["missing"].items():
            say(f"{printable(name)}: {why}", err=True)
        return FAILED if answer["missing"] else 0

    run(main)


@click.command()
@_shared_options
@click.option(
    "--timeout", type=values.positive_duration, metavar="DURATION", help='Such as 30 or "2m".'
)
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[JSON | KEY=VALUE... | -]")
def call(
    path: str | None,
    dialect: str | None,
    pid: int | None,
    standalone: bool,
    as_json: bool,
    timeout: float | None,
    tool: str,
    arguments: Sequence[str],
) -> None:
    """Call one tool and print its result. With -, the arguments are JSON on stdin."""
    given, pairs = _read_arguments(arguments)
    request: Json = {"tool": tool, "arguments": given, "pairs": pairs, "timeout": timeout}

    async def main() -> int:
        if handle := await _instance(path, pid, standalone, tool):
            try:
                answer = await handle.ask("call", _show_progress, **request)
            except Gone as error:
                raise Error(f"{error}. The call may have run.") from None
        else:
            answer = await _call_alone(load(path, dialect), request)
        if as_json:
            say_json(answer["result"])
        if answer["failure"]:
            raise Error(answer["failure"])
        if not as_json:
            _print_result(answer["result"])
        return FAILED if answer["result"].get("isError") else 0

    run(main)


async def _instance(
    path: str | None, pid: int | None, standalone: bool, tool: str | None = None
) -> InstanceClient | None:
    """A running instance that would do the same as one of our own, or the one that `pid` names.

    Another config's instance is used only if there is no config at all to go by.
    """
    if standalone:
        return None
    has_no_config = path is None and not is_discoverable()
    found = await instances.candidates(path, pid, or_any=has_no_config)
    if pid is not None:
        return await instances.choose(found)
    caller: Json = {"folder": os.path.realpath("."), "environment": dict(os.environ), "tool": tool}
    caller["lacks_variables"] = bool(found and tool) and _lacks_variables(path, str(tool))
    reasons = {handle: await _mismatch(handle, caller) for handle in found}
    if suitable := [handle for handle, reason in reasons.items() if reason is None]:
        return await instances.choose(suitable)
    notes = [
        printable(f"the running mcpsup {reason}. To use it anyway, add --pid {handle.pid}")
        for handle, reason in reasons.items()
    ]
    if notes and has_no_config:
        raise ConfigError("\n".join(["there is no config here, and", *notes]))
    for note in notes:
        say(f"note: starting servers of our own, since {note}", err=True)
    return None


def _lacks_variables(path: str | None, tool: str) -> bool:
    """Whether the tool's server cannot start here, as when only the host has its API key."""
    try:
        config = load(path)
    except ConfigError:
        return True
    naming = Naming.of(config)
    return any(one.problem for one in config.servers.values() if naming.could_expose(one, tool))


async def _mismatch(handle: InstanceClient, caller: Json) -> str | None:
    with trio.move_on_after(PATIENCE), contextlib.suppress(Error):
        reason: str | None = (await handle.ask("mismatch", **caller))["reason"]
        return reason
    return "does not say where it works"


async def _call_alone(config: Config, request: Json) -> Json:
    naming = Naming.of(config)
    needed = {
        name: attrs.evolve(one, standby=False)
        for name, one in config.servers.items()
        if naming.could_expose(one, request["tool"])
    }
    config = attrs.evolve(config, servers=needed or config.servers, is_one_shot=True)
    patience = max((one.longest_timeout for one in config.servers.values()), default=1)
    async with open_supervisor(config, wait=False, on_event=_show_warning) as sup:
        return await tool_commands.call(
            sup, request, patience, lambda progress: _show_progress(attrs.asdict(progress))
        )


def _show_warning(event: Event) -> None:
    if isinstance(event, Warned):
        say(f"warning: {event}", err=True)


def _show_progress(progress: Json) -> None:
    total = "" if progress["total"] is None else f"/{progress['total']}"
    say(f"[{progress['progress']}{total}] {printable(progress['message'] or '')}".strip(), err=True)


def _print_found(found: Sequence[Json]) -> None:
    rows = [
        (one["name"], "read-only" if one["read_only"] else "", one.get("description", ""))
        if "inputSchema" in one
        else (
            one.get("uri") or one["uriTemplate"],
            "resource",
            one.get("description") or one["name"],
        )
        for one in found
    ]
    width = min(max((len(name) for name, _, _ in rows), default=0), 64)
    for name, mark, text in rows:
        say(f"{printable(name):{width}}  {mark:9}  {summary(text, 80)}".rstrip())


def _read_arguments(arguments: Sequence[str]) -> tuple[Json, dict[str, str]]:
    """A JSON object, and KEY=VALUE pairs whose types are not known yet."""
    given: Json = {}
    pairs = {}
    for argument in arguments:
        if argument == "-" or argument.lstrip().startswith("{"):
            try:
                data = sys.stdin.buffer.read() if argument == "-" else os.fsencode(argument)
                value = codec.decode(data, exact=True)
            except ValueError as error:
                problem = f"{error}{spelling.advice_for_json(argument)}"
                raise click.UsageError(f"the arguments are not valid JSON: {problem}") from None
            if not isinstance(value, dict):
                raise click.UsageError("the arguments must be a JSON object")
            given |= value
        elif "=" in argument[1:]:
            key, _, text = argument.partition("=")
            pairs[key] = text
        else:
            raise click.UsageError(f"{quoted(argument)} is neither a JSON object nor KEY=VALUE")
    return given, pairs


def _print_result(result: Json) -> None:
    for block in result["content"]:
        resource = as_object(block.get("resource")) or block
        if isinstance(resource.get("text"), str):
            say(resource["text"])
        else:
            say(f"[{block['type']}: {resource.get('uri') or resource.get('mimeType')}]")
    if result.get("structuredContent") is not None and not result["content"]:
        say_json(result["structuredContent"])
