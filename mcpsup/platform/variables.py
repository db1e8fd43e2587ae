"""The environment variables that the system's programs cannot do without, and their case."""

import sys
from collections.abc import Mapping
from typing import Final

# Without SYSTEMROOT a program cannot open a socket, and without PROGRAMDATA ssh does not start.
_ON_WINDOWS: Final = (
    "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT PSMODULEPATH OS COMPUTERNAME "
    "USERNAME USERDOMAIN USERPROFILE HOMEDRIVE HOMEPATH APPDATA LOCALAPPDATA PUBLIC "
    "PROGRAMDATA ALLUSERSPROFILE PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 "
    "COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMMONPROGRAMW6432 "
    "PROCESSOR_ARCHITECTURE PROCESSOR_ARCHITEW6432 PROCESSOR_IDENTIFIER NUMBER_OF_PROCESSORS"
)
OF_THE_SYSTEM: Final = frozenset(_ON_WINDOWS.split() if sys.platform == "win32" else ())


def normal_name(name: str) -> str:
    """As `os.environ` spells it. On Windows, `Path` and `PATH` are one variable."""
    return name.upper() if sys.platform == "win32" else name


def defaults(ours: Mapping[str, str]) -> dict[str, str]:
    """What a server gets even if we lack it, since our own host may have kept it from us."""
    if sys.platform == "win32":
        root = ours.get("SYSTEMROOT", r"C:\Windows")
        drive = ours.get("SYSTEMDRIVE", root[:2])
        usual = {
            "SYSTEMROOT": root,
            "WINDIR": root,
            "SYSTEMDRIVE": drive,
            "PROGRAMDATA": rf"{drive}\ProgramData",
            "COMSPEC": rf"{root}\System32\cmd.exe",
            "PATHEXT": ".COM;.EXE;.BAT;.CMD",
            "PYTHONIOENCODING": "utf-8",  # Python would read its pipes in the ANSI code page
        }
        if home := ours.get("USERPROFILE"):
            usual["APPDATA"] = rf"{home}\AppData\Roaming"
            usual["LOCALAPPDATA"] = rf"{home}\AppData\Local"
        return usual
    return {}
