"""Finding the user's D-Bus session, on which Linux has its keyring."""

import contextlib
import os
import stat
import sys
from pathlib import Path
from typing import Final
from urllib.parse import quote

_ADDRESS: Final = "DBUS_SESSION_BUS_ADDRESS"


def missing_variables() -> dict[str, str]:
    """Its address, if a host has filtered that out and the bus is in its usual place."""
    if sys.platform == "linux" and not os.environ.get(_ADDRESS):
        bus = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}", "bus")
        with contextlib.suppress(OSError):
            status = bus.lstat()
            if stat.S_ISSOCK(status.st_mode) and status.st_uid == os.geteuid():
                return {_ADDRESS: f"unix:path={quote(os.fsencode(bus.absolute()))}"}
    return {}
