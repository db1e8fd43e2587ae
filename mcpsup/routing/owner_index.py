"""The servers that may own a name which does not tell its server: a URI, or a page's bare name."""

import math
from collections.abc import Iterable
from typing import Final

import trio

from mcpsup.observe.states import State
from mcpsup.protocol.revisions import RESOURCES
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.list_refresher import GAP, Refresh
from mcpsup.supervision.table import ServerTable

_FEW: Final = 16  # servers, which can all be asked for each request


class OwnerIndex:
    """Sets of actors, kept up with each change, so that a request need not look at every server."""

    def __init__(self, table: ServerTable) -> None:
        self._table = table
        self.starting: dict[Actor, None] = {}  # on their first start
        self.locked: dict[Actor, None] = {}  # never seen, for want of a login
        self.with_resources: dict[Actor, None] = {}
        self._asked = -math.inf
        self._refreshes: list[tuple[Actor, Refresh]] = []
        self.on_change(None)

    def on_change(self, changed: Actor | None) -> None:
        table = self._table
        actors: Iterable[Actor] = table.actors.values() if changed is None else [changed]
        if changed is None:
            self.starting, self.locked, self.with_resources = {}, {}, {}
        for actor in actors:
            for members, belongs in (
                (self.starting, actor.is_first_start),
                (self.locked, actor.state is State.NEEDS_AUTH and actor.known is None),
                (self.with_resources, table.offers(actor.name, "resources")),
            ):
                if belongs and table.actors.get(actor.name) is actor:
                    members[actor] = None
                else:
                    members.pop(actor, None)

    def resource_refreshes(self) -> list[tuple[Actor, Refresh]]:
        """The listings of resources that are due or under way.

        Many servers are asked no more often than one of them would list.
        """
        now = trio.current_time()
        if len(self.with_resources) <= _FEW or now >= self._asked + GAP:
            self._asked = now
            self._refreshes = [
                (actor, refresh)
                for actor in self.with_resources
                if actor.lists and (refresh := actor.lists.use(RESOURCES))
            ]
        self._refreshes = [one for one in self._refreshes if not one[1].done.is_set()]
        return self._refreshes
