"""Reading and writing an entry of the system keyring, through `keyring_helper.py`."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Final, Literal

from mcpsup.auth.masking import Masker
from mcpsup.config.model import KeyringEntry
from mcpsup.platform import session_bus
from mcpsup.platform.guardian import Guardian
from mcpsup.text import printable, summary
from mcpsup.transports.base import Failure, LaunchFailed
from mcpsup.transports.secrets import command

_HELPER: Final = Path(__file__).with_name("keyring_helper.py")
_INSTEAD: Final = 'Or fetch the secret with a "command".'
_FAILURES: Final = {
    "not_installed": Failure(
        cause="the keyring package cannot be imported",
        remedy=f"Install mcpsup again, with its dependencies. {_INSTEAD}",
    ),
    "no_keyring": Failure(
        cause="there is no system keyring",
        remedy="On Linux, run one such as gnome-keyring, and have the host pass "
        f"DBUS_SESSION_BUS_ADDRESS to mcpsup. {_INSTEAD}",
    ),
    "locked": Failure(cause="the keyring is locked", remedy="Unlock it, and try again."),
}
STUCK: Final = "It may be waiting for an answer to a dialog. Unlock the keyring, and try again."


async def ask(
    guardian: Guardian,
    action: Literal["get", "set", "delete"],
    entry: KeyringEntry,
    value: str = "",
) -> str | None:
    """None if there is no such entry to get or delete. Raises LaunchFailed. It has no deadline."""
    request = {"action": action, **entry._asdict(), "value": value}
    outcome = await command.run(
        guardian,
        [sys.executable, "-P", str(_HELPER)],
        # It must find `keyring` wherever we would.
        folder=str(_HELPER.parent),
        env={"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}
        | session_bus.missing_variables(),
        stdin=json.dumps(request).encode() + b"\n",
    )
    answer = {"error": "other", "detail": "".join(outcome.stderr[-1:]) or "it gave no answer"}
    if len(outcome.stdout) > command.MAX_OUTPUT:
        answer["detail"] = "the entry is longer than 64 KiB"
    with contextlib.suppress(ValueError):
        answer = json.loads(outcome.stdout)
    if "error" not in answer:
        return answer.get("value")
    detail = printable(summary(Masker([value])(answer.get("detail", "")), 300))
    other = Failure(
        cause=f"the keyring failed ({detail})",
        remedy=f'Check that it is running and unlocked; "keyring diagnose" may help. {_INSTEAD}',
    )
    raise LaunchFailed(_FAILURES.get(answer["error"], other))
