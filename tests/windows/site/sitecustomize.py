"""Makes up for what Wine lacks, in every Python process that tests/windows/wine starts."""

import importlib.machinery
import sys

sys.modules["_wmi"] = None  # Wine aborts on its queries; `platform` does without


class PatchTrio:
    """Wine lacks SIO_BSP_HANDLE_SELECT, with which trio looks for layered socket providers.

    This waits for trio's import, which most processes would otherwise have to pay for.
    """

    def find_spec(self, name, path, target=None):
        if name != "trio._core._io_windows":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            underlying = module._get_underlying_socket
            module._get_underlying_socket = lambda sock, which=None: underlying(sock)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, PatchTrio())
