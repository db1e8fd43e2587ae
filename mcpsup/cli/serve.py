"""The `serve` and `wrap` commands, which run the sidecar."""

import json
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any, Final, Literal

import attrs
import click
import trio

from mcpsup.addresses import host_and_port, is_url, name_for, origin
from mcpsup.cli.config_options import (
    config_options,
    load,
    only_option,
    startup_wait_option,
    waiting,
)
from mcpsup.cli.failed_start import ServiceCommand
from mcpsup.cli.log import log_options, logged
from mcpsup.cli.runner import options, run
from mcpsup.config.discovery import reread
from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.config.selection import selected
from mcpsup.config.values import duration, fold
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError
from mcpsup.observe.events import Level


def _host(text: str) -> str:
    """Read an `--allow-host` value. Any port is dropped, since the check ignores ports."""
    bracketed = f"[{text}]" if text.count(":") > 1 and "[" not in text else text
    if (where := origin(f"http://{bracketed}")) is None or "/" in text:
        raise ValueError("expected a name such as mcp.example, or *")
    return where[1]


def _origin(text: str) -> str:
    if text != "*" and origin(text) is None:
        raise ValueError("expected an origin with its scheme, such as https://app.example, or *")
    return text


def _glob(text: str) -> str:
    from mcpsup.config import globs

    globs.parse(text.removeprefix("!"))
    return text


_TOP_LEVEL: Final = ("startupwait", "roots", "auditlog", "resourcecache", "savedcatalog")
_serving_options: Final = options(
    click.option(
        "--listen",
        type=host_and_port,
        metavar="[HOST:]PORT",
        help="Serve on HTTP and WebSocket, not stdio. Beyond loopback, this needs MCPSUP_TOKEN.",
    ),
    click.option(
        "--allow-host",
        "allow_hosts",
        type=_host,
        metavar="NAME",
        multiple=True,
        help="A further Host to answer to.",
    ),
    click.option(
        "--allow-origin",
        "allow_origins",
        type=_origin,
        metavar="ORIGIN",
        multiple=True,
        help="A web origin that may call.",
    ),
    click.option(
        "--allow-any-user",
        is_flag=True,
        help="On loopback without MCPSUP_TOKEN, serve every account, not only yours and root.",
    ),
    click.option(
        "--tls-cert", metavar="FILE", help="Serve HTTPS, with this PEM certificate chain."
    ),
    click.option("--tls-key", metavar="FILE", help="Its private key, if that is in another file."),
    click.option(
        "--drain-timeout",
        type=duration,
        metavar="DURATION",
        help="How long calls may finish after SIGTERM.  [default: 25s]",
    ),
    log_options("info"),
)


@click.command(cls=ServiceCommand)
@config_options
@only_option
@startup_wait_option
@_serving_options
def serve(
    path: str | None, dialect: str | None, only: Sequence[str], startup_wait: float, **given: Any
) -> None:
    """Serve all the servers of a config as one."""
    _serve(lambda: waiting(load(path, dialect), startup_wait), None, only, **given)


@click.command(cls=ServiceCommand, context_settings={"allow_interspersed_args": False})
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="A per-server setting, such as timeout=30s or restart.policy=never.",
)
@click.option(
    "--watch",
    type=_glob,
    metavar="GLOB",
    multiple=True,
    help="Restart the server when such a file changes. Quote it: 'src/**/*.py'.",
)
@_serving_options
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND... | URL")
def wrap(
    settings: Sequence[str], watch: Sequence[str], command: Sequence[str], **given: Any
) -> None:
    """Supervise one server, which keeps its own names and gets our whole environment.

    Example: mcpsup wrap -- npx -y @modelcontextprotocol/server-memory
    """
    if is_url(command[0]) and command[1:]:
        raise click.UsageError("a URL takes no arguments. Put options before it.")
    name = name_for(command[0]) if is_url(command[0]) else PurePath(command[0]).name or "server"
    _serve(lambda: _wrap_config(name, command, settings, watch), name, **given)


def _wrap_config(
    name: str, command: Sequence[str], settings: Sequence[str], watch: Sequence[str] = ()
) -> Config:
    first, *rest = map(literal, command)  # the shell has done its expanding already
    entry: dict[str, Any] = {"url": first} if is_url(first) else {"command": first, "args": rest}
    top: dict[str, Any] = {"mcpServers": {name: entry}, "defaults": {"inheritEnv": True}}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals or not key:
            raise ConfigError("--set takes KEY=VALUE, such as --set timeout=30s")
        outer, dot, inner = key.partition(".")
        table = top if fold(outer) in _TOP_LEVEL else entry
        if not dot:
            table[key] = _parse(value)
        elif isinstance(table.setdefault(outer, {}), dict):
            table[outer][inner] = value
        else:
            raise ConfigError(f"--set gives {outer} both as a whole and in parts")
    if watch:
        earlier = entry.get("watch", [])
        entry["watch"] = [
            *(earlier if isinstance(earlier, list) else [earlier]),
            *map(literal, watch),
        ]
    # Its names are its own here, so there is no length to keep to.
    config = load_config({**top, "maxNameLength": 10_000})
    if problem := config.servers[name].problem:
        raise ConfigError("\n".join([problem.message, *config.warnings]))
    if "startupwait" not in map(fold, top):  # the host has no other server to go on with
        return attrs.evolve(config, startup_wait=config.servers[name].connect_timeout)
    return config


def _parse(value: str) -> Any:
    """Read a setting's value: a list or an object as JSON, and anything else as text."""
    try:
        return json.loads(value) if value.startswith(("[", "{")) else value
    except (ValueError, RecursionError):
        raise ConfigError('--set: a list must be JSON, such as \'["read_*", "search"]\'') from None


def _serve(
    read: Callable[[], Config],
    server: str | None,
    only: Sequence[str] = (),
    *,
    log_level: Level,
    log_format: str,
    listen: tuple[str, int] | None,
    **network: Any,
) -> None:
    given = {
        name: value
        for name, value in network.items()
        if value not in (None, ()) and value is not False  # a duration of 0 equals False
    }
    if given and listen is None:
        raise click.UsageError("the options for HTTP need --listen")
    if "tls_key" in given and "tls_cert" not in given:
        raise click.UsageError("--tls-key needs --tls-cert")
    stop = trio.CancelScope()

    async def main() -> int:
        async with logged(log_level, log_format) as broadcast:
            # Each is imported only when needed, and after `run` has checked the platform.
            from mcpsup.control.instance import Instance

            port = (listen and listen[1]) or None
            mode: Literal["stdio", "http"] = "stdio" if listen is None else "http"
            config = selected(read(), only)
            instance = Instance(
                config, broadcast, mode, stop.cancel, lambda old: selected(reread(old), only), port
            )
            if listen is None:
                from mcpsup.sidecar.stdio import serve_stdio

                await serve_stdio(instance.open, stop, server)
            else:
                from mcpsup.sidecar.http.listener import ListenOptions, serve_http

                where = ListenOptions(host=listen[0], port=listen[1], **given)
                await serve_http(instance.open, stop, server, where)
        return 0

    run(main, on_signal=stop.cancel)
