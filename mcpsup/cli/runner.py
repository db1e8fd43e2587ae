"""Running a command: shared options, printing and prompts, signals, and the exit status."""

import json
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Final, NoReturn, TypeVar

import click
import trio

from mcpsup.cli.start_up import collect_as_usual
from mcpsup.errors import ConfigError, Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform import own_process, signals
from mcpsup.text import printable_lines

F = TypeVar("F", bound=Callable[..., Any])

FAILED: Final = 1
BAD_USAGE: Final = 2


json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def say(text: str = "", *, err: bool = False) -> None:
    """Print text that may hold a server's words."""
    click.echo(printable_lines(text), err=err)


def say_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


async def read_line(*, blank: bool = True) -> str:
    from mcpsup.platform.pipes import read_chunk

    text = b""
    while not ((blank or text.strip()) and text.endswith(b"\n")):
        if not (chunk := await read_chunk(sys.stdin.fileno())):
            break
        text += chunk
    return text.decode(errors="replace").strip()


async def confirm(question: str) -> bool:
    if not sys.stdin.isatty():
        raise ConfigError("there is no terminal to ask on. To agree to the above, add --yes.")
    say(f"{question} [y/N]", err=True)
    return (await read_line()).lower() in ("y", "yes")


def run(
    command: Callable[[], Awaitable[int]], *, on_signal: Callable[[], None] | None = None
) -> NoReturn:
    """Run a command and exit with its status.

    The first signal calls `on_signal`, or else cancels the command: either way servers are stopped
    in order. A second one ends us at once, and leaves them to the guardian.
    """
    collect_as_usual()
    try:
        own_process.prepare()
        status = trio.run(_interruptible, command, on_signal)
    except Error as error:
        say(f"mcpsup: {error}", err=True)
        raise SystemExit(BAD_USAGE if isinstance(error, ConfigError) else FAILED) from error
    sys.exit(status)


async def _interruptible(
    command: Callable[[], Awaitable[int]], on_signal: Callable[[], None] | None
) -> int:
    status = 0
    scope = trio.CancelScope()

    async def watch(task_status: trio.TaskStatus[None]) -> None:
        nonlocal status
        with signals.stop_requests() as statuses:
            task_status.started()
            status = await anext(statuses)
            (on_signal or scope.cancel)()
            os._exit(await anext(statuses))

    async with open_plain_nursery() as nursery:
        await nursery.start(watch)
        with scope:
            status = await command()
        nursery.cancel_scope.cancel()
    return status
