"""Where the system keeps a user's settings and state.

On macOS a shell may have XDG variables, which an app that is started from the Dock lacks. Both must
find the same files, so the variables do not count there, though platformdirs would honour them.
"""

import os
import sys
from pathlib import Path
from typing import Final

import platformdirs

_NAME: Final = "mcpsup"
# As an app package, Claude Desktop has folders of its own here, below LOCALAPPDATA. Windows puts
# into them what the app or its servers make at the top of the roaming and the local folder.
PACKAGED_CLAUDE: Final = "Packages/Claude_*/LocalCache"


def app_settings() -> Path:
    """The folder in which desktop apps, such as Claude Desktop, have a folder each."""
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support"
    return platformdirs.user_config_path(roaming=True)


def own_config() -> Path:
    if sys.platform == "darwin":
        return _in_use_under("XDG_CONFIG_HOME") or app_settings() / _NAME
    return platformdirs.user_config_path(_NAME, appauthor=False)


def own_state() -> Path:
    if sys.platform == "darwin":
        return _in_use_under("XDG_STATE_HOME") or app_settings() / _NAME
    return platformdirs.user_state_path(_NAME, appauthor=False)


def state_of_desktop_apps() -> Path:
    """The state folder of an mcpsup that a desktop app has started, without a shell's variables."""
    if sys.platform == "win32":
        return next(own_state().parent.glob(f"{PACKAGED_CLAUDE}/Local/{_NAME}"), own_state())
    return app_settings() / _NAME if sys.platform == "darwin" else own_state()


def is_fixed(path: str) -> bool:
    """Whether an app keeps this path in ~/.config whatever XDG_CONFIG_HOME says."""
    return sys.platform == "darwin" and path.startswith("~/.config/zed/")


def _in_use_under(variable: str) -> Path | None:
    """Our folder below the one that a variable names, if the user already has it."""
    folder = Path(os.environ.get(variable, "").strip(), _NAME)
    return folder if folder.is_absolute() and os.path.isdir(folder) else None
