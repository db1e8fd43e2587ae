"""`serve` and `wrap`."""

import json
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import click
import trio

from mcpsup.cli.logs import Log
from mcpsup.cli.running import F, config_option, run
from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.config.values import fold
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError
from mcpsup.nurseries import open_plain_nursery
from mcpsup.supervision.events import LEVELS, Level
from mcpsup.supervision.streams import Broadcast


def _log_options(command: F) -> F:
    command = click.option(
        "--log-format",
        type=click.Choice(["text", "json"]),
        default="text",
        envvar="MCPSUP_LOG_FORMAT",
        show_default=True,
        help="How to write the log, which goes to stderr.",
    )(command)
    return click.option(
        "--log-level",
        type=click.Choice(LEVELS, case_sensitive=False),
        default="info",
        envvar="MCPSUP_LOG_LEVEL",
        show_default=True,
        help="At debug, every call is logged.",
    )(command)


@click.command()
@config_option
@_log_options
def serve(path: str, log_level: Level, log_format: str) -> None:
    """Serve all the servers of a config as one, on stdio."""
    _serve(lambda: load_config(path), None, log_level, log_format)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="A per-server setting, such as timeout=30s or restart.policy=never.",
)
@_log_options
@click.argument("command", nargs=-1, required=True)
def wrap(
    settings: Sequence[str], command: Sequence[str], log_level: Level, log_format: str
) -> None:
    """Supervise one server, which keeps its own names and gets our whole environment.

    Example: mcpsup wrap -- npx -y @modelcontextprotocol/server-memory
    """
    name = PurePath(command[0]).name or "server"
    _serve(lambda: _wrap_config(name, command, settings), name, log_level, log_format)


def _wrap_config(name: str, command: Sequence[str], settings: Sequence[str]) -> Config:
    # The shell has done its expanding already.
    entry: dict[str, Any] = {
        "command": literal(command[0]),
        "args": list(map(literal, command[1:])),
    }
    top: dict[str, Any] = {"mcpServers": {name: entry}, "defaults": {"inheritEnv": True}}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or not key:
            raise ConfigError("--set takes KEY=VALUE, such as --set timeout=30s")
        table = top if fold(key) in ("startupwait", "roots") else entry
        outer, dot, inner = key.partition(".")
        if not dot:
            table[key] = _parse(value)
        elif isinstance(table.setdefault(outer, {}), dict):
            table[outer][inner] = value
        else:
            raise ConfigError(f"--set gives {outer} both as a whole and in parts")
    # Its names are its own here, so there is no length to keep to.
    config = load_config({**top, "maxNameLength": 10_000})
    if problem := config.servers[name].problem:
        raise ConfigError("\n".join([problem.message, *config.warnings]))
    return config


def _parse(value: str) -> Any:
    """A list or an object is JSON. Every other setting takes its value as text."""
    try:
        return json.loads(value) if value.startswith(("[", "{")) else value
    except (ValueError, RecursionError):
        raise ConfigError('--set: a list must be JSON, such as \'["read_*", "search"]\'') from None


def _serve(load: Callable[[], Config], server: str | None, level: Level, format: str) -> None:
    stop = trio.CancelScope()

    async def main() -> int:
        from mcpsup.sidecar.stdio import serve_stdio  # it needs POSIX, which `run` has checked

        config, broadcast, log = load(), Broadcast(), Log(format)
        with log.writing():
            async with open_plain_nursery() as nursery:
                nursery.start_soon(log.follow, broadcast.subscribe(level))
                await serve_stdio(config, broadcast, stop, server)
        return 0

    run(main, on_signal=stop.cancel)
