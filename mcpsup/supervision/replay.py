"""Which calls may be sent again after a crash."""

from typing import Final

from mcpsup.catalog.patterns import matches
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.model import ServerConfig
from mcpsup.supervision.call import Call

# How a shared daemon, which knows the settings, marks an item for `connect`.
REPEATABLE: Final = "mcpsup/repeatable"


def is_repeatable(config: ServerConfig, method: str, entry: Entry) -> bool:
    """Whether running this twice does no harm."""
    if config.is_daemon:
        return bool(entry.item.get("_meta", {}).get(REPEATABLE, method != "tools/call"))
    if config.stateful:
        return False
    if method != "tools/call":
        return config.replay != "never"
    if matches(config.replay_tools, entry.own, entry.exposed):
        return True
    hints = entry.item.get("annotations", {})
    if config.replay == "idempotent" and hints.get("idempotentHint"):
        return True
    return config.replay != "never" and bool(hints.get("readOnlyHint"))


def may_resend(call: Call, *, delivered: bool) -> bool:
    """Whether a call that was cut off can go to the next worker."""
    # A second delivery is the last, in case it is this call that brings the server down.
    return not delivered or (call.repeatable and call.deliveries == 0)
