"""Makes Linux look like macOS to mcpsup's own modules, so that their portable code runs here.

Those modules get stand-ins for `sys`, `os`, `select` and a few others, which say "darwin", lack
Linux's own names, and add a kqueue. Libraries still use Linux: trio its epoll, and psutil /proc.
Each use of something that only Linux has fails, and is noted in the file LINUX_CALLS, since the
product may catch the error. The quirks here follow the sources of XNU, CPython and psutil.
"""

import builtins
import errno
import json
import os
import select
import stat
import sys
import types
from pathlib import Path

PACKAGE = str(Path(__file__).resolve().parents[3] / "mcpsup") + os.sep
STANDARD_LIBRARY = str(Path(os.__file__).parent) + os.sep

LINUX_ONLY = {
    "sys": "",
    "os": "pidfd_open P_PIDFD waitid pipe2 eventfd memfd_create splice unshare setns O_PATH "
    "O_TMPFILE getxattr setxattr sched_getaffinity getresuid fdatasync posix_fallocate",
    "select": "epoll POLLRDHUP",
    "fcntl": "F_SETPIPE_SZ F_GETPIPE_SZ F_SETLEASE F_GETLEASE F_SETSIG F_NOTIFY F_ADD_SEALS",
    "socket": "AF_NETLINK SO_PEERCRED SO_PASSCRED SOCK_NONBLOCK SOCK_CLOEXEC TCP_KEEPIDLE "
    "TCP_USER_TIMEOUT TCP_INFO TCP_CORK TCP_QUICKACK",
    "signal": "pidfd_send_signal sigtimedwait sigwaitinfo SIGRTMIN SIGPWR",
    "resource": "prlimit",
}
ASKED_FOR_WITH_A_DEFAULT = {"POLLRDHUP", "TCP_USER_TIMEOUT"}
_AF_NETLINK, _FIRST_LINUX_FCNTL = 16, 1024

_real_import = builtins.__import__
_pidfd_open = os.pidfd_open  # a test may delete it
_stand_ins = {}


def _note(what):
    if log := os.environ.get("LINUX_CALLS"):
        with Path(log).open("a") as file:
            file.write(f"{what} in {os.environ.get('PYTEST_CURRENT_TEST', sys.argv)}\n")


class _StandIn:
    """A module, with some names hidden and some added. Changes go to the real one."""

    def __init__(self, module):
        hidden = set(LINUX_ONLY[module.__name__].split())
        added = {select: _KQUEUE, os: _PIPES}.get(module, {})
        vars(self).update(added, _module=module, _hidden=hidden)

    def __getattr__(self, name):
        if name in self._hidden:
            if name not in ASKED_FOR_WITH_A_DEFAULT:
                _note(f"{self._module.__name__}.{name}")
            raise AttributeError(f"macOS has no {self._module.__name__}.{name}")
        value = getattr(self._module, name)
        return "darwin" if (name, value) == ("platform", "linux") else value

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


class _Kqueue:
    """As much of one as it takes to wait for a process's exit."""

    def __init__(self):
        self._fd = os.open(os.devnull, os.O_RDONLY)

    def control(self, changes, count):
        [(pid, *_)] = changes
        pidfd = _pidfd_open(pid)
        os.dup2(pidfd, self._fd, inheritable=False)
        os.close(pidfd)
        (poller := select.poll()).register(self._fd, select.POLLIN)
        if poller.poll(0):  # XNU does not find a process that is exiting, or a zombie
            raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))

    def fileno(self):
        return self._fd

    def close(self):
        os.close(self._fd)


_KQUEUE = {"kqueue": _Kqueue, "kevent": lambda *fields: fields}
_KQUEUE |= {"KQ_FILTER_PROC": -5, "KQ_EV_ADD": 1, "KQ_NOTE_EXIT": 2**31}


def _is_unnamed_pipe(fd):
    is_pipe = stat.S_ISFIFO(os.fstat(fd).st_mode)
    return is_pipe and not Path(f"/proc/self/fd/{fd}").readlink().is_absolute()


def _fstat(fd):
    """An unnamed pipe is open to its group, has no links, and lacks the device of /dev/fd."""
    status = os.fstat(fd)
    if _is_unnamed_pipe(fd):
        return os.stat_result((stat.S_IFIFO | 0o660, status.st_ino, 0, 0, *status[4:]))
    return status


def _fchmod(fd, mode):
    if _is_unnamed_pipe(fd):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    os.fchmod(fd, mode)


_PIPES = {"fstat": _fstat, "fchmod": _fchmod}


def _is_ours(file):
    return isinstance(file, str) and file.startswith(PACKAGE)


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    module = _real_import(name, globals, locals, fromlist, level)
    if level or name not in _WATCHED or not _is_ours((globals or {}).get("__file__")):
        return module
    if name in LINUX_ONLY:
        return _stand_ins.setdefault(name, _StandIn(module))
    if change := _QUIRKS.pop(name, None):
        change(module)
    return module


def _audit(event, arguments):
    """Catch what needs no hidden name: a path, or a bare number."""
    if event in ("open", "os.scandir", "os.listdir"):
        is_linux = str(arguments[0]).removeprefix("b'").startswith(("/proc/", "/sys/"))
    elif event == "fcntl.fcntl":
        is_linux = arguments[1] >= _FIRST_LINUX_FCNTL
    else:
        is_linux = event == "socket.__new__" and arguments[1] == _AF_NETLINK
    if is_linux and _is_ours(_caller()):
        _note(f"{event}{arguments}")
        raise FileNotFoundError(errno.ENOENT, "only Linux has this")


def _caller():
    """The file of the nearest code that is not the standard library's."""
    frame = sys._getframe(2)
    while frame is not None:
        file = frame.f_code.co_filename
        if "site-packages" in file or not file.startswith((STANDARD_LIBRARY, "<frozen")):
            return file
        frame = frame.f_back
    return None


def _change_trio(trio):
    wait_readable = trio.lowlevel.wait_readable

    async def wait_as_kqueue_does(file):
        """It takes a regular file, and is silent at its end and at a named pipe's."""
        fd = file if isinstance(file, int) else file.fileno()
        status = os.fstat(fd)
        if stat.S_ISREG(status.st_mode):
            is_at_end = os.lseek(fd, 0, os.SEEK_CUR) >= status.st_size
            return await (trio.sleep_forever() if is_at_end else trio.lowlevel.checkpoint())
        await wait_readable(fd)
        if stat.S_ISFIFO(status.st_mode) and not _is_unnamed_pipe(fd):
            (poller := select.poll()).register(fd, select.POLLIN)
            if poller.poll(0) == [(fd, select.POLLHUP)]:
                await trio.sleep_forever()
        return None

    async def open_unix_socket(path):
        """A full backlog refuses, as a stale socket does."""
        import socket

        await trio.lowlevel.checkpoint()
        with socket.socket(socket.AF_UNIX) as plain:
            plain.setblocking(False)
            try:
                plain.connect(os.fspath(path))
            except BlockingIOError:
                raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused") from None
            return trio.SocketStream(trio.socket.from_stdlib_socket(plain.dup()))

    trio.lowlevel.wait_readable, trio.open_unix_socket = wait_as_kqueue_does, open_unix_socket


def _change_psutil(psutil):
    environ = psutil.Process.environ

    def environ_under_sip(process):
        """That of the system's programs is hidden. That of `cat` fails, as any may in 7.2.2."""
        if (name := process.name()) == "cat":
            raise SystemError("proc_environ returned a result with an exception set")
        return {} if name in ("sh", "sleep", "tail") else environ(process)

    psutil.Process.environ = environ_under_sip


def _change_platformdirs(platformdirs):
    from platformdirs.macos import MacOS

    platformdirs.PlatformDirs = MacOS


def _change_urllib(urllib):
    """SYSTEM_SETTINGS holds the system's settings, as JSON."""

    def settings():
        return json.loads(os.environ.get("SYSTEM_SETTINGS", "{}"))

    request = urllib.request
    request.getproxies = lambda: request.getproxies_environment() or settings().get("proxies", {})
    sys.modules["_scproxy"] = types.ModuleType("_scproxy")
    sys.modules["_scproxy"]._get_proxy_settings = settings


_QUIRKS = {
    "trio": _change_trio,
    "psutil": _change_psutil,
    "platformdirs": _change_platformdirs,
    "urllib.request": _change_urllib,
}
_WATCHED = {*LINUX_ONLY, *_QUIRKS}


def install():
    builtins.__import__ = _import
    sys.addaudithook(_audit)
