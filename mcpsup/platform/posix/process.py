"""A child process that leads its own group.

The child is not reaped until its group has been killed. Until then its zombie holds on to the
number, so a signal to the group cannot reach a stranger. `trio.Process` reaps as soon as it looks.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import forks

assert sys.platform != "win32"

_POLL: Final = 0.05
_LONGEST_EXIT: Final = 2  # seconds for which an exiting process may be missing from the table


class Process:
    """A child process, with the means to kill, suspend and resume all of its group."""

    def __init__(self, popen: "subprocess.Popen[bytes]") -> None:
        self._popen = popen
        self.pid = popen.pid

    @classmethod
    async def spawn(
        cls,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str] | None,
        stdio: tuple[int, int, int],
    ) -> "Process":
        """Start it, in a thread because a slow disk can hold up an exec. Cannot be cancelled."""

        # Popen reads a pipe until the exec has closed it. A fork's copy would keep that open.
        @forks.postponed()
        def start() -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                command,
                cwd=cwd,
                env=env,
                stdin=stdio[0],
                stdout=stdio[1],
                stderr=stdio[2],
                start_new_session=True,
            )

        with trio.CancelScope(shield=True):
            # With its own limiter: a host that fills trio's thread pool must not stop restarts.
            popen = await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
        return cls(popen)

    def kill_group(self) -> None:
        self.signal_group(signal.SIGKILL)

    def suspend_group(self) -> None:
        self.signal_group(signal.SIGSTOP)

    def resume_group(self) -> None:
        self.signal_group(signal.SIGCONT)

    def signal_group(self, *numbers: signal.Signals) -> None:
        if self._popen.returncode is None:
            for number in numbers:
                # macOS says "not permitted" of a group that holds only zombies.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, number)

    async def wait_exit(self) -> None:
        """Return once it has exited, without reaping it."""
        if self._popen.returncode is None:
            await _wait_exit(self.pid)

    def reap(self) -> int | None:
        """Its exit status, negative for a signal; None if it is still there."""
        return self._popen.poll()


async def run_detaching(
    command: Sequence[str], *, env: Mapping[str, str], stderr: Path, passed: int
) -> None:
    """Run a command that calls `own_process.detach`, and return once it has done so or has failed.

    It gets no terminal, stdin or stdout, and inherits the descriptor `passed` under that number.
    """
    with stderr.open("wb") as errors:
        await trio.run_process(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            pass_fds=[passed],
            start_new_session=True,
            check=False,
        )


if sys.platform == "linux":

    async def _wait_exit(pid: int) -> None:
        try:
            pidfd = os.pidfd_open(pid)
        except (AttributeError, OSError):  # an old kernel, or a sandbox
            with contextlib.suppress(ChildProcessError):
                wait = partial(os.waitid, os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                alone = trio.CapacityLimiter(1)
                await trio.to_thread.run_sync(wait, abandon_on_cancel=True, limiter=alone)
            return
        try:
            await trio.lowlevel.wait_readable(pidfd)
        finally:
            os.close(pidfd)

else:

    async def _wait_exit(pid: int) -> None:
        exit = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
        # It may be exiting already, or there may be no descriptor for the queue. Polling does both.
        with contextlib.suppress(OSError), contextlib.closing(select.kqueue()) as queue:
            queue.control([exit], 0)
            await trio.lowlevel.wait_readable(queue.fileno())
        await _until_zombie(pid)


async def _until_zombie(pid: int) -> None:
    """Wait until a child can be reaped. On macOS that is later than both its event and ESRCH."""
    import psutil

    pause, missing_for = 0.001, 0.0
    while missing_for < _LONGEST_EXIT:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:  # not yet a zombie, or else the host has reaped it
            if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:
                return
            missing_for += pause
        except (psutil.Error, OSError):
            pass
        await trio.sleep(pause)
        pause = min(2 * pause, _POLL)
