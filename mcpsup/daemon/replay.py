"""How `connect` learns what to do with the calls that a daemon's end cuts off.

Only the daemon knows the servers' settings, so beside each list it says which items are safe to
repeat. The items themselves stay as their servers wrote them, since hosts see those.
A daemon that stops in good order also hands back each request that it has not run.
"""

from typing import Any, Final

import attrs

from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.model import ServerConfig
from mcpsup.control.config_identity import RETURNED
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import RequestId
from mcpsup.protocol.revisions import PROMPTS, RESOURCES, TOOLS, Era, Kind
from mcpsup.sidecar.client_view import View
from mcpsup.supervision.caller import Client
from mcpsup.supervision.replay import is_repeatable
from mcpsup.supervision.send_rules import ServerPolicy

_REPEATABLE: Final = "mcpsup/repeatable"  # in the result of a list: true or false, by name
_USED_BY: Final = {
    TOOLS.method: "tools/call",
    PROMPTS.method: "prompts/get",
    RESOURCES.method: "resources/read",
}


class DaemonView(View):
    """What the daemon shows to a `connect`."""

    async def listing(self, kind: Kind, era: Era, client: Client, *, shows_apps: bool) -> Json:
        result = await super().listing(kind, era, client, shows_apps=shows_apps)
        if (method := _USED_BY.get(kind.method)) is None:
            return result
        found = (self.gateway.catalog.find(kind, item[kind.key]) for item in result[kind.field])
        marks = {one.exposed: self._is_repeatable(method, one) for one in found if one}
        return {**result, _REPEATABLE: marks}

    def _is_repeatable(self, method: str, entry: Entry) -> bool:
        servers = self.gateway.servers
        # The hints in a saved catalog may be an earlier version's.
        known = entry if servers.actor(entry.server).has_started else attrs.evolve(entry, item={})
        return is_repeatable(servers.config_of(entry.server), method, known)

    def refuse_unsent(self, id: RequestId, revision: str) -> Json:
        return messages.notification(RETURNED, {"id": id})


@attrs.define
class RepeatableItems:
    """What the daemon's latest lists have told `connect` about repeating each item."""

    _by_method: dict[str, Json] = attrs.Factory(dict)

    @property
    def policy(self) -> ServerPolicy:
        """How `connect` treats the daemon, which does its own routing and times its own calls."""
        return ServerPolicy(
            self._allows,
            passes_unknown_names=True,
            times_own_calls=True,
            has_both_eras=True,
            keeps_keys=True,
            lock=False,
        )

    def learn(self, method: str, result: Any) -> None:
        """Take the marks from the daemon's answer to `method`, if that is a list."""
        if method in _USED_BY and result is not None:
            self._by_method[_USED_BY[method]] = as_object(as_object(result).get(_REPEATABLE))

    def _allows(self, config: ServerConfig, method: str, entry: Entry) -> bool:
        return bool(self._by_method.get(method, {}).get(entry.own, method != "tools/call"))
