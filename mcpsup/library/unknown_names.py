"""Telling `mcpsup.testing`'s servers of calls that never reach them, for want of a listed name."""

from mcpsup.observe.events import CallEnded, Event
from mcpsup.routing.gateway import Gateway


def tell_in_memory_servers(gateway: Gateway) -> None:
    """From now on. A name that points to no server may have been meant for any."""

    def on_event(event: Event) -> None:
        if not isinstance(event, CallEnded) or event.outcome != "not_found":
            return
        configs = gateway.servers.configs
        named = [event.server] if event.server else gateway.catalog.possible_owners(event.target)
        for name in [one for one in named if one in configs] or configs:
            if (server := configs[name].in_memory) is not None:
                server._on_unknown_name(event.method, event.target)

    gateway.broadcast.listeners.append(on_event)
