"""Which configured secrets are masked in which server's messages."""

import os
from collections.abc import Collection
from typing import Final

from mcpsup.auth import fetched_secrets
from mcpsup.config.model import ServerConfig
from mcpsup.observe.trace.masking import Secrets
from mcpsup.supervision.send_rules import SendRules
from mcpsup.supervision.table import ServerTable
from mcpsup.transports.local.environment import for_server
from mcpsup.transports.redaction import Redactor

_DISTINCT: Final = 8  # a shorter secret may well be a plain word of another server's


class _ToolNames:
    """Those that any server lists now."""

    def __init__(self, table: ServerTable, rules: SendRules) -> None:
        self._table = table
        self._rules = rules

    def __contains__(self, name: object) -> bool:
        return any(name in self._rules.listed_tools(server) for server in self._table.configs)


class KnownSecrets:
    """A server's own secrets, and those of the others: a file server can read their config.

    A secret that a reload takes away stays known, since a process may still have it.
    """

    def __init__(self, table: ServerTable, rules: SendRules) -> None:
        self._table = table
        self._tool_names = _ToolNames(table, rules)
        self._seen: list[ServerConfig] = []
        self._fetched = fetched_secrets.every()
        self._own: dict[str, tuple[ServerConfig, Secrets]] = {}
        self._distinct: frozenset[str] = frozenset()
        self._shared = Secrets(())

    @property
    def shared(self) -> Secrets:
        """Those that are masked in the messages of every server."""
        self._notice_fetches()
        if (configs := [*self._table.configs.values()]) != self._seen:
            self._seen = configs
            for config in configs:
                self.own(config)
        return self._shared

    def own(self, config: ServerConfig) -> Secrets:
        """The rest of this server's."""
        self._notice_fetches()
        if (known := self._own.get(config.name)) is not None and known[0] is config:
            return known[1]
        environment = {} if config.is_remote else for_server(config, os.environ)
        certain, possible = Redactor(config, environment).secrets
        distinct = {one for one in certain if len(one) >= _DISTINCT}
        if not distinct <= self._distinct:
            self._distinct |= distinct
            self._shared = Secrets(self._distinct, tool_names=self._tool_names)
        own = Secrets(certain - distinct - {""}, possible, tool_names=self._tool_names)
        self._own[config.name] = config, own
        return own

    def _notice_fetches(self) -> None:
        if (fetched := fetched_secrets.every()) is not self._fetched:
            self._fetched, self._seen = fetched, []
            self._own = {name: one for name, one in self._own.items() if not one[0].secrets}

    def of_arguments(self, values: Collection[str]) -> Secrets:
        """The values in setup calls."""
        return Secrets(values, tool_names=self._tool_names, are_arguments=True)
