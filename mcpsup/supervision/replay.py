"""Which calls may be sent again after a crash."""

from mcpsup.catalog.patterns import matches
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.model import ServerConfig
from mcpsup.protocol import methods


def is_repeatable(config: ServerConfig, method: str, entry: Entry) -> bool:
    """Whether running this twice does no harm."""
    rule = methods.lookup(method).replay
    if config.stateful or rule == "never":
        return False
    if rule == "safe":
        return config.replay != "never"
    if matches(config.replay_tools, entry.own, config.tool_name(entry.own), entry.exposed):
        return True
    hints = entry.item.get("annotations", {})
    if config.replay == "idempotent" and hints.get("idempotentHint"):
        return True
    return config.replay != "never" and bool(hints.get("readOnlyHint"))


def may_resend(*, delivered: bool, repeatable: bool, deliveries: int) -> bool:
    """Whether a call that was cut off can go to the next worker."""
    # A second delivery is the last, in case it is this call that brings the server down.
    return not delivered or (repeatable and deliveries == 0)
