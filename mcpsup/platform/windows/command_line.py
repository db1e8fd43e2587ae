"""Turning a command into the one string that Windows passes to a program. It runs on any system.

A batch file is run by cmd, which has its own rules: with ordinary quoting, the argument `a&b` would
run `b`. Here every argument stays text, quoted as Rust's standard library does it, or is refused.
A percent sign is refused: it has no escape, and a batch file's `call` would expand it once more.
"""

import errno
import re
import subprocess
from collections.abc import Sequence
from typing import Final

# No AutoRun commands; extensions on; `!NAME!` not expanded; the outer quotes dropped.
_CMD: Final = "cmd.exe /d /e:ON /v:OFF /s /c"
_CMD_LIMIT: Final = 8191
_NEEDS_NO_QUOTES: Final = re.compile(r"[A-Za-z0-9#$*+\-./:?@\\_]+(?<!\\)")
_BACKSLASHES_BEFORE_QUOTE: Final = re.compile(r'\\+(?="|\Z)')
_AVOID_CMD: Final = 'Give the program that it starts as "command", such as node with its script.'


class Unpassable(OSError):
    """A command that cannot be passed on as it is. Its text never shows an argument."""

    def __init__(self, reason: str, remedy: str = "Remove that character.") -> None:
        super().__init__(errno.EINVAL, reason)
        self.remedy = remedy


def is_batch_file(path: str) -> bool:
    """Windows ignores the dots and spaces at the end of a name."""
    return path.rstrip(". ").lower().endswith((".cmd", ".bat"))


def for_program(command: Sequence[str]) -> str:
    _refuse(command, "\0", "a NUL character")
    return subprocess.list2cmdline(command)


def for_batch_file(command: Sequence[str]) -> str:
    """The command line of the cmd.exe that runs it."""
    script, *arguments = command
    if any(one in script for one in '"%^'):
        raise Unpassable('the path of a batch file cannot hold ", % or ^', _AVOID_CMD)
    _refuse(command, "\0\r\n", "a line break or NUL, which would end cmd's line", _AVOID_CMD)
    _refuse(command, "%", "a %, which cmd would take for a variable", _AVOID_CMD)
    words = " ".join([f'"{script}"', *map(_quoted, arguments)])
    if len(line := f'{_CMD} "{words}"') > _CMD_LIMIT:
        raise Unpassable(
            f"a batch file takes at most {_CMD_LIMIT} characters of arguments", _AVOID_CMD
        )
    return line


def _quoted(argument: str) -> str:
    if _NEEDS_NO_QUOTES.fullmatch(argument):
        return argument
    # A doubled quote is one quote to the program, and to cmd it leaves the text in quotes.
    text = _BACKSLASHES_BEFORE_QUOTE.sub(r"\g<0>\g<0>", argument).replace('"', '""')
    return f'"{text}"'


def _refuse(command: Sequence[str], characters: str, what: str, *remedy: str) -> None:
    for number, argument in enumerate(command):
        if any(one in argument for one in characters):
            raise Unpassable(
                f"{f'argument {number}' if number else 'its path'} holds {what}", *remedy
            )
