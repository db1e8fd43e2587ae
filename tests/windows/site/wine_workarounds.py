"""Makes up for what Wine lacks, in every Python process that tests/windows/wine starts.

A .pth file imports it. As `sitecustomize`, it would be hidden by those that tests write.
"""

import _winapi
import importlib.machinery
import sys
import time

sys.modules["_wmi"] = None  # Wine aborts on its queries; `platform` does without
del _winapi.CopyFile2  # which Wine lacks; `shutil` does without

ESTABLISHED = 5


def patch_trio(module):
    """Wine lacks SIO_BSP_HANDLE_SELECT, with which trio looks for layered socket providers."""
    underlying = module._get_underlying_socket
    module._get_underlying_socket = lambda sock, which=None: underlying(sock)


def patch_psutil(module):
    """Wine lacks SystemProcessIdInformation, from which psutil takes a process's name."""
    module.Process.exe = lambda process: (process.cmdline() or [""])[0]


def patch_socket(module):
    """Wine's table of sockets names a process only once that has fetched the Linux descriptor."""

    def and_fetch(method):
        def patched(sock, *arguments):
            try:
                return method(sock, *arguments)
            finally:
                if sock.fileno() != -1:
                    sock.getsockopt(module.SOL_SOCKET, module.SO_KEEPALIVE)

        return patched

    for name in ("connect", "connect_ex", "listen"):
        setattr(module.socket, name, and_fetch(getattr(module.socket, name)))


def patch_tcp_table(module):
    """Another process may have made a socket, and not yet have come to `patch_socket`'s part."""

    def patient(look, is_settled):
        def patched(*arguments):
            deadline = time.monotonic() + 2
            while not all(map(is_settled, found := list(look(*arguments)))):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.01)
            return iter(found)

        return patched

    module.find = patient(module.find, lambda one: one.pid or one.state != ESTABLISHED)
    module.listeners = patient(module.listeners, lambda listener: listener[0])


PATCHES = {
    "trio._core._io_windows": patch_trio,
    "psutil._pswindows": patch_psutil,
    "socket": patch_socket,
    "mcpsup.platform.windows.tcp_table": patch_tcp_table,
}


class PatchOnImport:
    """This waits for each module's import, which most processes would otherwise have to pay for."""

    def find_spec(self, name, path, target=None):
        if name not in PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, PatchOnImport())
