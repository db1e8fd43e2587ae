"""Explaining a local server's exit status. Only Windows has statuses above 255."""

from typing import Final

from mcpsup.transports.base import Failure

_NOT_FOUND: Final = (126, 127, 9009)  # from a shell, and from cmd
_FIRST_NT_ERROR: Final = 0xC0000000
_NT_ERRORS: Final = {
    0xC0000005: "an access violation",
    0xC0000017: "out of memory",
    0xC000001D: "an illegal instruction",
    0xC000007B: "a DLL is for another architecture",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a DLL is missing",
    0xC0000139: "a DLL is of the wrong version",
    0xC000013A: "Ctrl-C",
    0xC0000142: "a DLL failed to start",
    0xC0000374: "a corrupt heap",
    0xC0000409: "it aborted",
}
_DLL_ERRORS: Final = (0xC000007B, 0xC0000135, 0xC0000139, 0xC0000142)


def cause(status: int) -> str:
    if status < _FIRST_NT_ERROR:
        return f"it exited with status {status}"
    if status > 2**32 - 2**16:  # as from exit(-1), or Node's -4058
        return f"it exited with status {status - 2**32}"
    meaning = f" ({_NT_ERRORS[status]})" if status in _NT_ERRORS else ""
    return f"it exited with status 0x{status:08X}{meaning}"


def remedy(status: int, failure: Failure) -> str:
    if status in _NOT_FOUND:
        return "That status means that a program it needs is missing. Check its PATH."
    if status in _DLL_ERRORS:
        return "Run the program in a terminal to see which DLL. Reinstall it, or check its PATH."
    if failure.stray_stdout and not failure.stderr:
        return "What it printed was not MCP. Check that the command starts a stdio server."
    return ""
