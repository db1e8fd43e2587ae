"""The `trace` command, which follows the messages of a running instance."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import click
import trio

from mcpsup.cli import instances
from mcpsup.cli.instances import complete_server, instance_options
from mcpsup.cli.runner import FAILED, json_option, run, say
from mcpsup.cli.trace_view import TraceView
from mcpsup.config.files import user_path
from mcpsup.control.trace_client import TraceClient, Traced
from mcpsup.errors import ConfigError, Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.trace.recording import RecordingFile, as_text
from mcpsup.platform.private_output import write_all
from mcpsup.text import count, printable

_ENOUGH_TO_SHOW: Final = 2**16  # bytes of a message
_WIDTH_IN_A_PIPE: Final = 200
_LAST_LINES: Final = 3  # seconds


@click.command()
@instance_options
@json_option
@click.option("-o", "--output", metavar="FILE", help="Also write a recording, for `replay`.")
@click.option("--pings", is_flag=True, help="Show health checks too, as --json always does.")
@click.argument("servers", nargs=-1, shell_complete=complete_server)
def trace(
    path: str | None,
    pid: int | None,
    as_json: bool,
    output: str | None,
    pings: bool,
    servers: Sequence[str],
) -> None:
    """Follow the messages between a running mcpsup and its servers. Ctrl-C ends it."""
    watching = trio.CancelScope()

    async def main() -> int:
        if output in ("", "-"):
            raise ConfigError("-o needs a file's name. For JSON lines on stdout, use --json.")
        with contextlib.ExitStack() as stack:
            with watching:
                handle = await instances.require(path, pid)
                name = instances.describe(await handle.about())
                client = await TraceClient.open(
                    handle,
                    servers,
                    preamble=bool(output),
                    max_bytes=None if output or as_json else _ENOUGH_TO_SHOW,
                )
            if watching.cancel_called:
                return 0
            stack.callback(client.close)
            file = stack.enter_context(contextlib.closing(_open(output))) if output else None
            say(f"Tracing {name}. Ctrl-C ends it.", err=True)
            follower = _Follower(client, None if as_json else _view(pings=pings), file)
            if await follower.run(stopped):
                say(f"The mcpsup with pid {handle.pid} has ended.", err=True)
            is_whole = client.is_finished or follower.has_no_reader
            return _conclude(file, client.lost, is_whole=is_whole)

    def stop() -> None:
        watching.cancel()
        stopped.set()

    stopped = trio.Event()
    run(main, on_signal=stop)


class _Follower:
    """Prints and records what an instance sends."""

    def __init__(
        self, client: TraceClient, view: TraceView | None, file: RecordingFile | None
    ) -> None:
        self.has_no_reader = False  # of stdout
        self._client = client
        self._view = view
        self._file = file

    async def run(self, stopped: trio.Event) -> bool:
        """True if it is the instance that has ended."""

        async def stop_in_time() -> None:
            await stopped.wait()
            await self._client.stop()
            nursery.cancel_scope.deadline = trio.current_time() + _LAST_LINES

        has_ended = False
        async with open_plain_nursery() as nursery:
            nursery.start_soon(stop_in_time)
            try:
                while batch := await self._client.receive():
                    await self._handle(batch)
                has_ended = not stopped.is_set()
                await self._show(self._view.unanswered() if self._view else b"")
            except BrokenPipeError:
                self.has_no_reader = True
            nursery.cancel_scope.cancel()
        return has_ended

    async def _handle(self, batch: list[Traced]) -> None:
        lines = [one for one in batch if isinstance(one, bytes)]
        if self._file is not None:
            await self._file.write(lines)
        await self._show(self._view.show(batch) if self._view else as_text(lines))

    async def _show(self, data: bytes) -> None:
        if self._file is None or not self._file.is_stdout:
            await _print(data)


async def _print(data: bytes) -> None:
    """From a thread, so that Ctrl-C works while a pager does not read."""
    try:
        if data:
            await trio.to_thread.run_sync(write_all, 1, data, abandon_on_cancel=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Error(f"the output cannot be written: {error.strerror}") from None


def _view(*, pings: bool) -> TraceView:
    is_terminal = os.isatty(1)
    return TraceView(
        width=lambda: shutil.get_terminal_size().columns if is_terminal else _WIDTH_IN_A_PIPE,
        encoding=sys.stdout.encoding if sys.stdout else "utf-8",
        has_colours=is_terminal and not os.environ.get("NO_COLOR"),
        shows_pings=pings,
    )


def _open(output: str) -> RecordingFile:
    file = RecordingFile(user_path(output))
    if file.earlier is not None:
        say(f"{_shown(file.path)} existed, and is now {_shown(file.earlier)}.", err=True)
    return file


def _conclude(file: RecordingFile | None, lost: int, *, is_whole: bool) -> int:
    if lost:
        say(f"{count(lost, 'message')} came faster than they were read, and are lost.", err=True)
    if not is_whole:
        say("The trace was cut off, so its last messages may be missing.", err=True)
    if file is not None:
        say(f"Recorded {count(file.count, 'message')} in {_shown(file.path)}.", err=True)
    return FAILED if file and (lost or not is_whole) else 0


def _shown(path: Path) -> str:
    return printable(str(path))
