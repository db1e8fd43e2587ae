"""Which running instance a command is for."""

import contextlib
import datetime
import os
import sys
from pathlib import Path
from typing import Final

import click
import trio

from mcpsup.cli.config_options import load, path_option
from mcpsup.cli.runner import options, read_line, say
from mcpsup.config.files import user_path
from mcpsup.control import client as control_client
from mcpsup.control import sockets
from mcpsup.control.client import InstanceClient
from mcpsup.errors import ConfigError, Error
from mcpsup.protocol.codec import Json
from mcpsup.text import printable

_COMPLETION_WAIT: Final = 1

pid_option: Final = click.option("--pid", type=int, help="Which running mcpsup, of several.")
instance_options: Final = options(path_option, pid_option)


def key_for(path: str | None) -> str:
    """The key of a config's instances. The file is not read, so a broken edit does no harm."""
    return sockets.key_of(
        Path(os.path.realpath(".")) if path is None else user_path(path).absolute()
    )


async def find(path: str | None, pid: int | None, *, or_any: bool) -> InstanceClient | None:
    """That config's instance. With `or_any` and without -c, any will do if there is none."""
    found = await candidates(path, pid, or_any=or_any)
    return await choose(found) if found else None


async def choose(found: list[InstanceClient]) -> InstanceClient:
    chosen = found[0] if len(found) == 1 else await _ask_which(found)
    await chosen.about()
    return chosen


async def candidates(path: str | None, pid: int | None, *, or_any: bool) -> list[InstanceClient]:
    everyone = await control_client.running()
    if pid is not None:
        if not (found := [one for one in everyone if one.pid == pid]):
            raise Error(f"no running mcpsup has the pid {pid}")
        return found
    if (found := [one for one in everyone if one.key == key_for(path)]) or not or_any:
        return found
    return everyone if path is None else await _started_with(path, everyone)


async def require(path: str | None, pid: int | None) -> InstanceClient:
    if handle := await find(path, pid, or_any=True):
        return handle
    which = "" if path is None else f" with {printable(path)}"
    raise Error(f"no mcpsup is running{which}. Start one with `mcpsup serve` or `mcpsup connect`.")


def describe(about: Json) -> str:
    since = datetime.datetime.fromtimestamp(about["started"]).strftime("%b %d %H:%M")
    way = f"port {about['port']}" if about["port"] else about["mode"]
    way += f" for {about['client']}" if about["client"] else ""
    facts = f"pid {about['pid']}, {way}, in {about['folder']}, since {since}"
    return printable(f"{about['config']} ({facts})")


def complete_server(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    path, pid = context.params.get("path"), context.params.get("pid")

    async def known() -> list[str]:
        running = []
        for handle in await candidates(path, pid, or_any=True):
            with trio.move_on_after(_COMPLETION_WAIT), contextlib.suppress(Error):
                running += (await handle.about())["servers"]
        return running or list(load(path).servers)

    try:
        names = dict.fromkeys(trio.run(known))
    except Error:
        return []
    return [name for name in names if name.startswith(typed) and name.isprintable()]


async def _started_with(path: str, everyone: list[InstanceClient]) -> list[InstanceClient]:
    """The instances started with this very path, whose links may lead elsewhere by now."""
    found = []
    for handle in everyone:
        with contextlib.suppress(Error):
            if (await handle.about())["config"] == str(user_path(path).absolute()):
                found.append(handle)
    return found


async def _ask_which(found: list[InstanceClient]) -> InstanceClient:
    lines = []
    for number, handle in enumerate(found, 1):
        try:
            lines.append(f"  {number}. {describe(await handle.about())}")
        except Error as error:
            lines.append(f"  {number}. {error}")
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise ConfigError("\n".join(["several are running. Choose one with --pid:", *lines]))
    say("\n".join(["Several are running:", *lines, "Which one?"]), err=True)
    by_number = {str(number): handle for number, handle in enumerate(found, 1)}
    if (answer := await read_line()) not in by_number:
        raise ConfigError(f"expected a number from 1 to {len(found)}")
    return by_number[answer]
