"""The actors of removed servers, until their processes are gone."""

from collections.abc import Hashable

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.supervision.actor import Actor


class RetiredActors:
    """A server that is brought back or renamed waits for these: they may hold a lock or a port."""

    def __init__(self) -> None:
        self._configs: dict[Actor, ServerConfig] = {}
        self._by_key: dict[Hashable, set[Actor]] = {}

    def add(self, actor: Actor, config: ServerConfig) -> None:
        self._configs[actor] = config
        for key in _keys(config):
            self._by_key.setdefault(key, set()).add(actor)

    def discard(self, actor: Actor) -> None:
        if (config := self._configs.pop(actor, None)) is not None:
            for key in _keys(config):
                self._by_key[key].remove(actor)
                if not self._by_key[key]:
                    del self._by_key[key]

    def predecessors(self, config: ServerConfig) -> list[trio.Event]:
        """The ends of those with the same name or the same launch."""
        alike = {actor for key in _keys(config) for actor in self._by_key.get(key, ())}
        return [
            actor.ended
            for actor in alike
            if actor.name == config.name or self._configs[actor].launch == config.launch
        ]


def _keys(config: ServerConfig) -> tuple[Hashable, Hashable]:
    return config.name, (config.command, config.args, config.url)
