"""`connect`, and the daemon that it starts."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from typing import Final

import click
import trio

from mcpsup.cli.config_options import (
    config_options,
    load,
    only_option,
    startup_wait_option,
    waiting,
)
from mcpsup.cli.failed_start import ServiceCommand
from mcpsup.cli.log import log_options, logged
from mcpsup.cli.runner import run
from mcpsup.config.discovery import reread
from mcpsup.config.values import duration
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import Level
from mcpsup.routing.config_watch import follow_files
from mcpsup.routing.gateway import Gateway, open_gateway
from mcpsup.supervision.caller import Client

_linger_option: Final = click.option(
    "--linger",
    type=duration,
    default="10m",
    show_default=True,
    metavar="DURATION",
    help="How long a daemon that this starts stays after its last client.",
)


@click.command(cls=ServiceCommand)
@config_options
@only_option
@startup_wait_option
@_linger_option
@log_options("warning")
def connect(
    path: str | None,
    dialect: str | None,
    only: Sequence[str],
    startup_wait: float,
    linger: float,
    log_level: Level,
    log_format: str,
) -> None:
    """Like serve, but all hosts share one daemon and one copy of each server."""
    stop = trio.CancelScope()
    arguments = ["daemon", f"--linger={linger:f}", f"--startup-wait={startup_wait:f}"]
    given = {"config": path, "dialect": dialect}
    arguments += [f"--{flag}={value}" for flag, value in given.items() if value]

    async def main() -> int:
        from mcpsup.control.config_identity import group_of, key_of, refuse_loop
        from mcpsup.daemon.client import NAME, DaemonLauncher, as_one_server
        from mcpsup.sidecar.stdio import serve_stdio

        refuse_loop(config := waiting(load(path, dialect), startup_wait))
        daemons = DaemonLauncher(group_of(config), key_of(config), arguments, stop.cancel, only)
        launcher, policy = contextlib.nullcontext(daemons), daemons.repeatable.policy

        @contextlib.asynccontextmanager
        async def open_daemon(client: Client | None) -> AsyncIterator[Gateway]:
            async with (
                open_gateway(
                    as_one_server(config), client, broadcast, None, lambda: launcher, policy
                ) as gateway,
                open_plain_nursery() as nursery,
            ):
                nursery.start_soon(follow_files, gateway, lambda old: as_one_server(reread(old)))
                yield gateway
                nursery.cancel_scope.cancel()

        async with logged(log_level, log_format) as broadcast:
            if any(name.startswith("OTEL_") for name in os.environ):
                from mcpsup.control.otel.variables import can_export

                can_export(broadcast)  # it is the daemon that exports, but nobody reads its stderr
            await serve_stdio(open_daemon, stop, NAME)
        return 0

    run(main, on_signal=stop.cancel)


@click.command(cls=ServiceCommand, hidden=True)
@config_options
@startup_wait_option
@_linger_option
@click.option("--lock", type=int, required=True)
def daemon(
    path: str | None, dialect: str | None, startup_wait: float, linger: float, lock: int
) -> None:
    """Only for connect to run."""
    from mcpsup.platform import daemons

    daemons.detach()
    stop = trio.CancelScope()

    async def main() -> int:
        from mcpsup.daemon.server import Daemon

        await Daemon(waiting(load(path, dialect), startup_wait), stop, linger).run(lock)
        return 0

    run(main, on_signal=stop.cancel)
