"""Makes up for what Wine lacks, in every Python process that tests/windows/wine starts.

A .pth file imports it. As `sitecustomize`, it would be hidden by those that tests write.
"""

import _winapi
import importlib.machinery
import sys

sys.modules["_wmi"] = None  # Wine aborts on its queries; `platform` does without
del _winapi.CopyFile2  # which Wine lacks; `shutil` does without


def patch_trio(module):
    """Wine lacks SIO_BSP_HANDLE_SELECT, with which trio looks for layered socket providers."""
    underlying = module._get_underlying_socket
    module._get_underlying_socket = lambda sock, which=None: underlying(sock)


def patch_psutil(module):
    """Wine lacks SystemProcessIdInformation, from which psutil takes a process's name."""
    module.Process.exe = lambda process: (process.cmdline() or [""])[0]
    listed = module.net_connections

    def net_connections(kind, _pid=-1):
        """Wine's table gives every listener the pid 0."""
        from socket_owners import owners_by_port

        found = listed(kind, _pid)
        owners = owners_by_port() if _pid == -1 else {}
        return [
            one._replace(pid=owners[one.laddr.port]) if one.laddr.port in owners else one
            for one in found
        ]

    module.net_connections = net_connections


PATCHES = {"trio._core._io_windows": patch_trio, "psutil._pswindows": patch_psutil}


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
