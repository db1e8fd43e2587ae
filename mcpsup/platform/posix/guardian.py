"""A small process that outlives us, to end our servers if we are killed.

It is a shell, to cost little while it waits. It keeps a list of what we tell it through a pipe, and
when the pipe closes with anything still listed, it hands the list to `reaper.py`.
A shared daemon's pipe has a name. Its successor can tell by that whether its servers may still
run, and have them ended if the daemon is frozen.
(PR_SET_PDEATHSIG would reach only direct children, and fires when the spawning thread retires.)
"""

import contextlib
import errno
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Final

import trio
from msgspec import Struct

# Ahead of these imports, since mypy finds no names in those modules when it checks for Windows.
# ruff: noqa: E402
assert sys.platform != "win32"

from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform import forks, private_files
from mcpsup.platform.posix.process import Process

# The list is a set of environment variables with this prefix. Editing one long string instead
# would take a shell time that is quadratic in its length.
_LISTED: Final = "MCPSUP_GUARDED_"
# The reaper is forked, not exec'd: its own start time tells it when we died.
_SCRIPT: Final = f"""\
trap '' HUP INT TERM
status=0
while read -r verb entry; do
  case $verb in
    watch) export "{_LISTED}$entry=1" ;;
    forget) unset "{_LISTED}$entry" ;;
    end) status=3; break ;;
  esac
done
case $(export -p) in *{_LISTED}*) "$@" ;; esac
exit $status
"""
_REAPER: Final = Path(__file__).with_name("reaper.py")
_WAS_TOLD_TO_END: Final = 3  # the script's exit status
_RESPAWN_PAUSE: Final = 0.1


class NamedPipe(Struct, frozen=True):
    """Where a guardian's pipe is, and what to do once a successor has told the guardian to end."""

    path: Path
    taken_path: Path  # what the successor renames it to, until the guardian has ended
    on_taken: Callable[[], None]


class Guardian:
    """Starts the guardian process, keeps it alive, and tells it what to end if we are killed."""

    def __init__(self, nursery: trio.Nursery, named: NamedPipe | None) -> None:
        self._nursery = nursery
        self._named = named
        self._is_taken = False
        self._first_start = trio.Lock()
        self._has_started = False
        self._entries: set[str] = set()
        self._pipe: int | None = None
        self._process: Process | None = None

    def watch(self, entry: int | str) -> None:
        """Put a process group, or a marker variable, on the list."""
        self._entries.add(str(entry))
        self._tell(f"watch {entry}\n")

    def forget(self, entry: int | str) -> None:
        self._entries.discard(str(entry))
        self._tell(f"forget {entry}\n")

    async def ensure_started(self) -> None:
        """Start it before the first server, so that a supervisor without any spawns nothing."""
        self._check_not_taken()
        if not self._has_started:
            async with self._first_start:
                if not self._has_started:
                    await self._start()
                    self._has_started = True
                    self._nursery.start_soon(self._keep_alive)

    async def _keep_alive(self) -> None:
        """Replace the guardian whenever it dies."""
        while True:
            if self._process is not None:
                await self._process.wait_exit()
                self._is_taken |= self._process.reap() == _WAS_TOLD_TO_END
                self._process = None
            await trio.sleep(_RESPAWN_PAUSE)
            try:
                await self._start()
            except OSError:  # out of processes or descriptors, for now
                await trio.sleep(1)

    async def _start(self) -> None:
        self.close_pipe()
        reading, self._pipe = self._open_pipe()
        os.set_blocking(self._pipe, False)
        command = ["/bin/sh", "-c", _SCRIPT, "mcpsup-guardian"]
        command += [sys.executable, "-P", str(_REAPER), _LISTED]
        env = {name: value for name, value in os.environ.items() if not name.startswith(_LISTED)}
        env |= {_LISTED + entry: "1" for entry in self._entries}
        # The reaper must find psutil wherever we did, and from another folder.
        env["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
        try:
            stdio = (reading, subprocess.DEVNULL, subprocess.DEVNULL)
            self._process = await Process.spawn(command, cwd="/", env=env, stdio=stdio)
        finally:
            forks.close(reading)

    def _open_pipe(self) -> tuple[int, int]:
        if self._named is None:
            return forks.pipe()
        self._check_not_taken()
        private_files.make_folder(self._named.path.parent)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._named.path, 0o600)
        reading = forks.open_descriptor(self._named.path, os.O_RDONLY | os.O_NONBLOCK)
        writing = forks.open_descriptor(self._named.path, os.O_WRONLY)
        os.set_blocking(reading, True)
        return reading, writing

    def _check_not_taken(self) -> None:
        if self._named is None:
            return
        if (
            self._is_taken
            or self._named.taken_path.exists()
            or (self._process is not None and self._process.reap() == _WAS_TOLD_TO_END)
        ):
            self._named.on_taken()
            raise OSError(errno.ECANCELED, "another daemon has taken over")

    async def dismiss(self) -> None:
        if self._process is not None and not self._entries:
            self._process.kill_group()
        self.close_pipe()
        if self._process is not None:
            with trio.move_on_after(5, shield=True):
                await self._process.wait_exit()
            self._process.reap()
        if self._named is not None:
            self._named.path.unlink(missing_ok=True)

    def close_pipe(self) -> None:
        if self._pipe is not None:
            forks.close(self._pipe)
            self._pipe = None

    def _tell(self, line: str) -> None:
        if self._pipe is None:
            return
        try:
            os.write(self._pipe, line.encode())
        except OSError:
            # It is dead or stuck. Its successor gets the whole list.
            if self._process is not None:
                self._process.kill_group()


@contextlib.asynccontextmanager
async def open_guardian(named: NamedPipe | None = None) -> AsyncIterator[Guardian]:
    guardian = None
    try:
        async with open_plain_nursery() as nursery:
            guardian = Guardian(nursery, named)
            yield guardian
            nursery.cancel_scope.cancel()
    finally:
        if guardian is not None:
            await guardian.dismiss()
