"""`tools` and `call`."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import attrs
import click
import trio

from mcpsup.catalog.names import Naming
from mcpsup.cli.running import FAILED, config_option, json_option, run, say, say_json
from mcpsup.config import values
from mcpsup.config.load import load_config
from mcpsup.embed.checking import without_restarts
from mcpsup.embed.opening import open_supervisor
from mcpsup.embed.supervisor import Supervisor
from mcpsup.embed.values import Progress, Resource, ResourceTemplate, Tool, ToolResult
from mcpsup.errors import CallFailed, NotFound, ServerError
from mcpsup.protocol import codec, outbound
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import INVALID_PARAMS
from mcpsup.supervision.events import Event, Warned
from mcpsup.supervision.lifecycle import COMING_UP
from mcpsup.text import printable, quoted, summary

Found = Tool | Resource | ResourceTemplate


@click.command()
@config_option
@json_option
@click.argument("query", nargs=-1)
def tools(path: str, as_json: bool, query: Sequence[str]) -> None:
    """List the tools, or search the tools and resources for QUERY."""

    async def main() -> int:
        config = without_restarts(load_config(path))
        async with open_supervisor(config, on_event=_show_warning) as sup:
            found = await (sup.search(" ".join(query), limit=20) if query else sup.list_tools())
            statuses = sup.status().values()
        if as_json:
            say_json([{**one.raw, "server": one.server, "read_only": _reads(one)} for one in found])
        else:
            _print_found(found)
        missing = [one for one in statuses if one.last_failure or one.state in COMING_UP]
        for status in missing:
            late = 'still starting. Raise "startupWait" to wait longer.'
            say(f"{printable(status.name)}: {status.last_failure or late}", err=True)
        return FAILED if missing else 0

    run(main)


@click.command()
@config_option
@json_option
@click.option(
    "--timeout", type=values.positive_duration, metavar="DURATION", help='Such as 30 or "2m".'
)
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[JSON | KEY=VALUE... | -]")
def call(
    path: str, as_json: bool, timeout: float | None, tool: str, arguments: Sequence[str]
) -> None:
    """Call one tool and print its result. With -, the arguments are JSON on stdin."""
    given, pairs = _read_arguments(arguments)

    async def main() -> int:
        config = load_config(path)
        naming = Naming(config.name_template, config.max_name_length)
        needed = {
            name: one for name, one in config.servers.items() if naming.could_expose(one, tool)
        }
        config = attrs.evolve(config, servers=needed or config.servers)
        async with open_supervisor(config, wait=False, on_event=_show_warning) as sup:
            try:
                patience = max((one.timeout for one in config.servers.values()), default=1)
                properties = (await _schema(sup, tool, timeout or patience)).get("properties", {})
                typed = {
                    key: _typed(text, as_object(properties.get(key))) for key, text in pairs.items()
                }
                result = await sup.call_tool(
                    tool, given | typed, timeout=timeout, on_progress=_show_progress
                )
            except (CallFailed, ServerError, NotFound) as error:
                if as_json:
                    say_json(_failure_json(error))
                raise
        if as_json:
            say_json(result.raw)
        else:
            _print_result(result)
        return FAILED if result.is_error else 0

    run(main)


async def _schema(sup: Supervisor, name: str, timeout: float) -> Json:
    """Raises CallFailed if the tool may belong to a server that is not up in time."""
    with trio.move_on_after(timeout):
        for _ in range(2):  # a listing waits only for `startupWait`
            for tool in await sup.list_tools():
                if tool.name == name:
                    return tool.input_schema
            await sup.wait_ready()
    await sup.wait_ready(timeout=0)
    return {}


def _show_warning(event: Event) -> None:
    if isinstance(event, Warned):
        say(f"warning: {event}", err=True)


def _show_progress(progress: Progress) -> None:
    total = "" if progress.total is None else f"/{progress.total}"
    say(f"[{progress.progress}{total}] {printable(progress.message or '')}".strip(), err=True)


def _reads(found: Found) -> bool:
    return not isinstance(found, Tool) or found.read_only


def _print_found(found: Sequence[Found]) -> None:
    rows = [
        (one.name, "read-only" * one.read_only, one.description)
        if isinstance(one, Tool)
        else (one.raw.get("uri") or one.raw["uriTemplate"], "resource", one.description or one.name)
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
                value = json.loads(sys.stdin.buffer.read() if argument == "-" else argument)
            except (ValueError, RecursionError) as error:
                raise click.UsageError(f"the arguments are not valid JSON: {error}") from None
            if not isinstance(value, dict):
                raise click.UsageError("the arguments must be a JSON object")
            given |= value
        elif "=" in argument[1:]:
            key, _, text = argument.partition("=")
            pairs[key] = text
        else:
            raise click.UsageError(f"{quoted(argument)} is neither a JSON object nor KEY=VALUE")
    return given, pairs


def _typed(text: str, schema: Json) -> Any:
    """Text stays text where the tool takes text. Elsewhere it is read as JSON, if it is JSON."""
    choices = schema.get("anyOf")
    for option in [schema, *(choices if isinstance(choices, list) else [])]:
        types = as_object(option).get("type")
        if "string" in (types if isinstance(types, list) else [types]):
            return text
    try:
        value = codec.decode(text.encode(errors="replace"))
    except ValueError:
        return text
    return text if value is None and text != "null" else value


def _print_result(result: ToolResult) -> None:
    for block in result.content:
        resource = as_object(block.get("resource")) or block
        if isinstance(resource.get("text"), str):
            say(resource["text"])
        else:
            say(f"[{block['type']}: {resource.get('uri') or resource.get('mimeType')}]")
    if result.structured is not None and not result.content:
        say_json(result.structured)


def _failure_json(error: CallFailed | ServerError | NotFound) -> Json:
    if isinstance(error, CallFailed):
        return outbound.failed_result(error)
    if isinstance(error, NotFound):
        error = ServerError(INVALID_PARAMS, str(error))
    return {"error": outbound.error(None, error, None)["error"]}
