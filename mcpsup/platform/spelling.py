"""How this system spells paths and command lines, for text that users write or are shown."""

import os
import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Final

IGNORES_CASE: Final = sys.platform == "win32"  # in paths, when they are compared


def with_slashes(path: str) -> str:
    """Windows takes both kinds of slash. Elsewhere a backslash is part of a name."""
    return path.replace(os.sep, "/")


def is_rooted(path: str) -> bool:
    """Whether it starts from a root, a drive or a share, and not from the current folder."""
    return bool(os.path.splitdrive(path)[0]) or with_slashes(path).startswith("/")


def program_name(path: str) -> str:
    """As one would type it: on Windows in lower case, and without a suffix such as `.exe`."""
    name = with_slashes(path).rpartition("/")[2]
    return re.sub(r"\.(exe|cmd|bat)$", "", name.lower()) if sys.platform == "win32" else name


def installed_script(name: str) -> Path:
    """Where this Python has a package's command. Never a .cmd, which some hosts cannot run."""
    if sys.platform == "win32":
        import sysconfig

        return Path(sysconfig.get_path("scripts"), f"{name}.exe")
    return Path(sys.executable).with_name(name)


def split(line: str) -> list[str]:
    """The words of a command line. Raises ValueError for a quote that never closes."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def join(words: Iterable[str]) -> str:
    """A command line for the user's shell, which on Windows is taken to be PowerShell."""
    return " ".join(map(quote, words))


def quote(word: str) -> str:
    return quote_for_powershell(word) if sys.platform == "win32" else shlex.quote(word)


def quote_for_powershell(word: str) -> str:
    """Where double quotes will do they are used, since cmd.exe takes those too."""
    if re.fullmatch(r"[\w./\\:~-]+", word, re.ASCII) and not re.match(r"-.*[.:]|~", word):
        return word
    return _powershell_string(word)


def _powershell_string(word: str) -> str:
    if re.fullmatch(r'[^"$`%!\u201c-\u201e]*(?<!\\)', word):
        return f'"{word}"'
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def with_variable(name: str, value: str, line: str) -> str:
    """A command line that runs `line` with an environment variable."""
    if sys.platform == "win32":
        return f"$env:{name} = {_powershell_string(value)}; {line}"
    return f"{name}={shlex.quote(value)} {line}"


def advice_for_json(argument: str) -> str:
    """What to add to the error about an argument that is not JSON."""
    if sys.platform == "win32" and ":" in argument and '"' not in argument:
        return r". cmd and Windows PowerShell remove its quotes, unless you write each as \"."
    return ""


def without_length_limit(path: Path) -> Path:
    """An absolute path, spelled so that those below it may pass Windows' 260 characters."""
    if sys.platform == "win32" and not path.drive.startswith(("\\\\?", "\\\\.")):
        plain = os.path.normpath(path)
        return Path(rf"\\?\UNC{plain[1:]}" if plain.startswith("\\") else rf"\\?\{plain}")
    return path
