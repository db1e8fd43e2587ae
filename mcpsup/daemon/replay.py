"""How `connect` learns what to do with the calls that a daemon's end cuts off.

Only the daemon knows the servers' settings, so it marks each listed item that is safe to repeat.
A daemon that stops in good order also hands back each request that it has not run.
"""

from typing import Final

import attrs

from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.model import ServerConfig
from mcpsup.control.config_identity import RETURNED
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import RequestId
from mcpsup.protocol.revisions import PROMPTS, TOOLS, Kind
from mcpsup.sidecar.client_view import View
from mcpsup.supervision.replay import is_repeatable
from mcpsup.supervision.send_rules import ServerPolicy

REPEATABLE: Final = "mcpsup/repeatable"  # in an item's `_meta`
_USED_BY: Final = {TOOLS: "tools/call", PROMPTS: "prompts/get"}


class DaemonView(View):
    """What the daemon shows to a `connect`."""

    def item(self, kind: Kind, entry: Entry) -> Json:
        item, servers = super().item(kind, entry), self.gateway.servers
        # The hints in a saved catalog may be an earlier version's.
        known = entry if servers.actor(entry.server).has_started else attrs.evolve(entry, item={})
        method = _USED_BY.get(kind, "resources/read")
        is_safe = is_repeatable(servers.config_of(entry.server), method, known)
        return {**item, "_meta": as_object(item.get("_meta")) | {REPEATABLE: is_safe}}

    def refuse_unsent(self, id: RequestId, revision: str) -> Json:
        return messages.notification(RETURNED, {"id": id})


def _is_marked(config: ServerConfig, method: str, entry: Entry) -> bool:
    return bool(entry.item.get("_meta", {}).get(REPEATABLE, method != "tools/call"))


# How `connect` treats the daemon, which does its own routing and times its own calls.
DAEMON_POLICY: Final = ServerPolicy(_is_marked, passes_unknown_names=True, times_own_calls=True)
