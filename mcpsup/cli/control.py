"""The commands that act on a running instance: `logs`, `start`, `stop` and the like."""

import contextlib
import datetime
import heapq
import json
from collections import deque
from collections.abc import Sequence
from typing import Final

import click

from mcpsup.cli import instances
from mcpsup.cli.instances import complete_server, instance_options
from mcpsup.cli.runner import BAD_USAGE, FAILED, json_option, run, say, say_json
from mcpsup.control import log_file
from mcpsup.control.client import Gone
from mcpsup.protocol.codec import Json
from mcpsup.text import printable

_STARTED_TOGETHER: Final = 60  # a host starts all its entries at about the same time


def log_line(record: Json) -> str:
    when = datetime.datetime.fromtimestamp(record["time"]).strftime("%b %d %H:%M:%S")
    return f"{when}  {record['level']!s:7}  {record['message']}"


@click.command()
@instance_options
@json_option
@click.option("-f", "--follow", is_flag=True, help="Go on printing what happens.")
@click.option("-n", "--lines", type=click.IntRange(0, 10**6), default=100, show_default=True)
@click.argument("server", required=False, shell_complete=complete_server)
def logs(
    path: str | None, pid: int | None, as_json: bool, follow: bool, lines: int, server: str | None
) -> None:
    """Show recent events and the servers' stderr, also after mcpsup has ended."""

    def show(record: Json) -> None:
        say(json.dumps(record) if as_json else log_line(record))

    def show_last(records: list[Json], failures: list[Json]) -> None:
        others = [one for one in failures if one not in records]
        merged = heapq.merge(records, others, key=lambda record: record["time"])
        for record in deque(merged, lines):
            show(record)

    async def main() -> int:
        handle = await instances.find(path, pid, or_any=True)
        if handle is None and (records := log_file.stored(_key_of_log(path), server, lines)):
            show_last(records, _failures(path, records[0]["time"]))
            say("mcpsup is not running. That is what it has left.", err=True)
            return 0
        handle = handle or await instances.require(path, pid)
        records = []
        with contextlib.suppress(Gone):
            failed = [] if pid else _failures(path, (await handle.about())["started"])
            if follow:
                show_last(failed, [])
                await handle.ask("logs", show, server=server, lines=lines, follow=True)
            else:
                await handle.ask("logs", records.append, server=server, lines=lines, follow=False)
                show_last(records, failed)
        return 0

    run(main)


def _failures(path: str | None, since: float) -> list[Json]:
    """Why other processes have failed meanwhile: those of this config, or else of any."""
    if path is not None:
        return log_file.failures(instances.key_for(path), since)
    return log_file.failures(None, since - _STARTED_TOGETHER)


def _key_of_log(path: str | None) -> str:
    key = instances.key_for(path)
    return key if path is not None or log_file.file_of(key).exists() else log_file.latest_key()


def _for_servers(name: str, done: str, help: str) -> click.Command:
    def show_wait(item: Json) -> None:
        say(f"{item['message']}. To cut that short, use --now.", err=True)

    @click.command(name, help=help)
    @instance_options
    @click.argument("servers", nargs=-1, required=True, shell_complete=complete_server)
    def command(path: str | None, pid: int | None, servers: Sequence[str], **flags: bool) -> None:
        async def main() -> int:
            handle = await instances.require(path, pid)
            for server in servers:
                await handle.ask(name, show_wait, server=server, **flags)
                say(f"{printable(server)}: {done}")
            return 0

        run(main)

    return command


_now_option: Final = click.option("--now", is_flag=True, help="Do not wait for running calls.")

start = _for_servers("start", "ready", "Start servers, and wait until they are ready.")
stop = _now_option(
    _for_servers("stop", "stopped", "Stop servers once their calls end, and unlist their tools.")
)
restart = _now_option(
    _for_servers("restart", "ready", "Replace servers' processes once their calls end.")
)


@click.command()
@instance_options
@json_option
def reload(path: str | None, pid: int | None, as_json: bool) -> None:
    """Read the config again, and change only what differs."""

    async def main() -> int:
        report = await (await instances.require(path, pid)).ask("reload")
        if as_json:
            say_json(report)
        else:
            say(report["message"])
        for name, why in report["failed"].items():
            say(f"{printable(name)}: {why}", err=True)
        return BAD_USAGE if report["problems"] else FAILED if report["failed"] else 0

    run(main)


@click.command()
@instance_options
def shutdown(path: str | None, pid: int | None) -> None:
    """End a running mcpsup and its servers. For a daemon, that ends its connects too."""

    async def main() -> int:
        handle = await instances.require(path, pid)
        await handle.ask("shutdown")
        say(f"the mcpsup with pid {handle.pid} has ended")
        return 0

    run(main)
