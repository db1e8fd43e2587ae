"""What a `stateful` server changes about an endpoint.

It has a process for each client, and a modern HTTP request belongs to no client. Everything here
reads the config of the moment, so it follows a reload.
"""

import attrs

from mcpsup.protocol import revisions
from mcpsup.protocol.codec import Json
from mcpsup.sidecar.client_view import View


def servers(view: View) -> list[str]:
    """The stateful servers that an endpoint shows."""
    configs = view.gateway.servers.configs.values()
    return [one.name for one in configs if one.stateful and not one.is_off and view.shows(one.name)]


def steer_to_legacy(view: View, answer: Json | None) -> Json | None:
    """Fit the answer to `server/discover`, so that a client of both eras sends `initialize`.

    The official SDKs fall back on a result that names only legacy revisions. Unlike an error,
    it still describes the endpoint to a modern client that goes on regardless.
    """
    if answer is None or "result" not in answer or not servers(view):
        return answer
    return {**answer, "result": {**answer["result"], "supportedVersions": list(revisions.LEGACY)}}


def for_modern_lists(view: View, warned: set[str]) -> View:
    """The view without what a modern request cannot call. The log says so once for each server."""
    if not (hidden := servers(view)):
        return view
    for server in set(hidden) - warned:
        warned.add(server)
        view.gateway.warn(
            server,
            f"it is stateful, so it is left out of the lists of a {revisions.MODERN} HTTP client. "
            "Reconnect that client, and let it use a legacy revision or WebSocket.",
        )
    shown = filter(view.shows, view.gateway.servers.configs)
    return attrs.evolve(view, only=frozenset(shown).difference(hidden))
