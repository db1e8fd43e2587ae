"""The `serve` and `wrap` commands, which run the sidecar."""

from collections.abc import Callable, Sequence
from typing import Any, Final, Literal

import click
import trio

from mcpsup.addresses import host_and_port, origin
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
from mcpsup.cli.typed_server import TypedServer, set_option
from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.config.selection import selected
from mcpsup.config.values import duration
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
@set_option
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
    server = TypedServer(command, settings, watch=watch)
    _serve(server.alone, server.own_name, **given)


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
