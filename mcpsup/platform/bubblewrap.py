"""Running bubblewrap, which only Linux has.

A sandbox is three processes in one group: bubblewrap, the first process of the new pid namespace,
and the server. So the group's signals reach the server, and its SIGKILL ends the whole namespace.
"""

import contextlib
import os
import re
import shlex
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

from msgspec import Struct

from mcpsup.platform import forks, networked_sandboxes
from mcpsup.platform.process import Process

IS_SUPPORTED: Final = sys.platform == "linux"

_FIRST_FREE: Final = 10  # the shell redirects the descriptors below this
_LAST_SIGNAL: Final = 31
# From linux/landlock.h and prctl.h. These system calls have the same numbers on every processor.
_CREATE_RULESET: Final = 444
_RESTRICT_SELF: Final = 446
_SCOPE_ABSTRACT_SOCKETS: Final = 1
_SET_NO_NEW_PRIVS: Final = 38


class Step(Struct, frozen=True):
    """A command, and the sandbox to run it in."""

    options: Sequence[str]
    command: Sequence[str]
    has_network: bool
    variables: Sequence[str]  # the names of those that the options set


class Install(Struct, frozen=True):
    """A step that fills a folder, which is renamed if the step succeeds."""

    step: Step
    folder: Path
    final: Path


class PassedFiles:
    """The descriptors that one sandbox needs."""

    def __init__(self) -> None:
        self.passed: list[int] = []
        self.held: list[int] = []

    def add(self, content: bytes) -> int:
        """A file in memory, which bubblewrap inherits under the number that is returned."""
        if sys.platform != "linux":
            raise OSError("only Linux can")
        with os.fdopen(os.memfd_create("sandbox"), "w+b") as file:
            file.write(content)
            file.seek(0)
            return self.add_copy(file.fileno())

    def add_copy(self, fd: int) -> int:
        if sys.platform != "linux":
            raise OSError("only Linux can")
        import fcntl

        self.passed.append(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE))
        return self.passed[-1]

    def hold(self, path: Path) -> tuple[int, int] | None:
        """Its `identity`, which no other file can now get."""
        if sys.platform != "linux":
            raise OSError("only Linux can")
        with contextlib.suppress(OSError):
            self.held.append(forks.open_descriptor(path, os.O_PATH | os.O_NOFOLLOW))
        return identity(path)

    def close_passed(self) -> None:
        while self.passed:
            os.close(self.passed.pop())

    def close(self) -> None:
        self.close_passed()
        while self.held:
            forks.close(self.held.pop())


def identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def start(
    bwrap: str,
    server: Step,
    install: Install | None,
    files: PassedFiles,
    *,
    env: Mapping[str, str],
    stdio: tuple[int, int, int],
) -> Process:
    """Start the server, after the installation if there is one. It blocks, so use a thread."""
    if sys.platform != "linux":
        raise OSError("only Linux can")

    class SandboxProcess(Process):
        def reap(self) -> int | None:
            """bubblewrap reports a signal as a shell does, as 128 and its number."""
            status = super().reap()
            return 128 - status if status and 128 < status <= 128 + _LAST_SIGNAL else status

    # Root needs no capability to write the kernel's settings, some of which name a program to run.
    for_root = ["--remount-ro", "/proc"] if os.geteuid() == 0 else []

    def as_file(step: Step, padding: bytes = b"") -> str:
        options = b"".join(os.fsencode(one) + b"\0" for one in (*step.options, *for_root))
        return str(files.add(padding + options))

    # The installation must not inherit this file, which has the server's secrets. --block-fd is the
    # way to have bubblewrap close a descriptor, and it reads one byte first.
    options = as_file(server, b"\0" * (install is not None))
    script, words = 'exec "$@"', [bwrap, "--args", options]
    if server.has_network or install is not None:
        files.held.append(networked_sandboxes.announce())
    if server.has_network:  # a second lock, for the moment by which it may outlive us
        lock = networked_sandboxes.announce()
        try:
            words += ["--sync-fd", str(files.add_copy(lock))]
        finally:
            forks.close(lock)
    words.append("--")
    # bubblewrap keeps its own stdout open, which would hide that the server has closed it. So the
    # server's goes past it as descriptor 3, unless the shell for that would drop a variable.
    if all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in server.variables):
        script += " 3>&1 >/dev/null"
        words += ["/bin/sh", "-c", 'exec "$@" >&3 3>&-', "sandbox"]
    if install is not None:
        first = [bwrap, "--args", as_file(install.step), "--block-fd", options, "--"]
        script = _installing([*first, *install.step.command], install) + script

    @forks.postponed()
    def run() -> "subprocess.Popen[bytes]":
        _forbid_abstract_sockets()
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "mcpsup-sandbox", *words, *server.command],
            cwd="/",
            env=env,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            pass_fds=files.passed,
            start_new_session=True,
        )

    try:
        with ThreadPoolExecutor(1) as thread:  # a new one, since it stays restricted
            return SandboxProcess(thread.submit(run).result())
    finally:
        files.close_passed()


def _installing(command: Sequence[str], install: Install) -> str:
    """Of two processes that install at once, the first to finish provides the cache for both."""
    rename = shlex.join(["mv", "-T", str(install.folder), str(install.final)])
    return f"{shlex.join(command)} </dev/null >&2 || exit\n{rename} 2>/dev/null\n"


def _forbid_abstract_sockets() -> None:
    """For this thread and its children, where Landlock can, which is from Linux 6.12.

    Such sockets, as of X11, have no file to hide. They come with the network.
    """
    import ctypes

    libc, number = ctypes.CDLL(None), ctypes.c_long
    rules = struct.pack("=QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS)
    ruleset = libc.syscall(number(_CREATE_RULESET), rules, number(len(rules)), number(0))
    if ruleset >= 0:
        libc.prctl(_SET_NO_NEW_PRIVS, *map(number, (1, 0, 0, 0)))
        libc.syscall(number(_RESTRICT_SELF), number(ruleset), number(0))
        os.close(ruleset)
