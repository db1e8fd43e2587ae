"""What a client is shown: every server as one, or a single server as itself."""

import re
from typing import Any

import attrs

from mcpsup.catalog import apps, disclosure
from mcpsup.catalog.server_catalog import Entry
from mcpsup.client.handshake import ServerInfo
from mcpsup.errors import ServerError
from mcpsup.protocol import headers, revisions, translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import RequestId
from mcpsup.protocol.revisions import TOOLS, Era, Kind, era_of
from mcpsup.routing.gateway import Gateway
from mcpsup.sidecar import offered_capabilities
from mcpsup.sidecar.task_store import TaskStore
from mcpsup.supervision.caller import Client


@attrs.frozen(eq=False)
class View:
    """The identity, capabilities and lists that a session presents to its client."""

    gateway: Gateway
    server: str | None = None
    # Calls that wait for a modern client's answer, by `requestState`. Any request may bring it.
    parked: dict[str, Any] = attrs.Factory(dict)
    tasks: TaskStore = attrs.Factory(TaskStore)
    only: frozenset[str] | None = None  # the servers of a client that may not use all

    def shows(self, server: str | None) -> bool:
        return self.server in (None, server) and (self.only is None or server in self.only)

    async def describe(self, revision: str) -> Json:
        """Capabilities and instructions, once the servers have had their time to start."""
        await self.gateway.waits.opened_for(era_of(revision), self.server, with_lists=False)
        offered = offered_capabilities.offered(self._server_info(revision), revision)
        description: Json = {"capabilities": offered}
        if instructions := self._instructions(era_of(revision)):
            description["instructions"] = instructions
        return description

    def offers_tasks(self, revision: str) -> bool:
        return offered_capabilities.has_tasks(self._server_info(revision), revision)

    def identity(self, revision: str) -> Json:
        server_info = self._server_info(revision)
        if not server_info:
            return revisions.IDENTITY
        stated = {key: value for key, value in server_info.identity.items() if value is not None}
        name, version = stated.get("name", self.server), stated.get("version", "")
        return {**stated, "name": str(name), "version": str(version)}

    async def listing(self, kind: Kind, era: Era, client: Client, *, shows_apps: bool) -> Json:
        """The whole list on one page, since some hosts never ask for a second."""
        await self.gateway.waits.opened_for(era, self.server, with_lists=True)
        entries = await self.gateway.lists.entries(kind, self.server, client)
        entries = self.gateway.servers.as_listed(kind, entries, era, client)
        entries = [entry for entry in entries if self.only is None or entry.server in self.only]
        if kind is not TOOLS:
            return {kind.field: [self.item(kind, entry) for entry in entries]}
        own: list[Json] = []
        if hiding := self.progressive_servers():
            search = disclosure.search_tool(hiding, f"Call them with {disclosure.CALL}.")
            own = [search, disclosure.CALL_TOOL]
            entries = [entry for entry in entries if not self.gateway.catalog.is_deferred(entry)]
        if shows_apps:
            entries += self.gateway.lists.for_pages(self.server, self.only)
        elif self.server is None and self.gateway.is_shared:
            # Shared servers are told that pages are shown. This host would show their tools.
            entries = [entry for entry in entries if not apps.is_app_only(entry.item)]
        return {kind.field: own + [self.item(kind, entry) for entry in entries]}

    def item(self, kind: Kind, entry: Entry) -> Json:
        return entry.item if self.server is not None else {**entry.item, kind.key: entry.exposed}

    def refuse_unsent(self, id: RequestId, revision: str) -> Json:
        """The answer to a request that was not run, since mcpsup is shutting down."""
        error = ServerError(translate.CALL_FAILED, "mcpsup is shutting down; nothing was run")
        return translate.error(id, error, revision)

    def entry(self, name: str) -> Entry | None:
        """The tool that its clients know by this name."""
        if config := self.gateway.servers.configs.get(self.server or ""):
            name = config.own_tool_name(name)
        return self.gateway.catalog.find(TOOLS, name, self.server)

    def tool(self, name: str) -> Json | None:
        return entry.item if (entry := self.entry(name)) else None

    def progressive_servers(self) -> list[str]:
        configs = self.gateway.servers.configs.values()
        return disclosure.progressive_servers(c for c in configs if self.shows(c.name))

    async def header_marks(self, tool: object) -> headers.Marks:
        """The arguments of a tool that a modern HTTP client must mirror in headers."""
        if not isinstance(tool, str):
            return {}
        if self.gateway.servers.is_starting and not self.tool(tool):
            await self.gateway.waits.started(self.server)
        try:
            return headers.marks(as_object(self.tool(tool)).get("inputSchema", {}))
        except ValueError:
            return {}

    def _server_info(self, revision: str) -> ServerInfo | None:
        if self.server is None:
            return None
        return self.gateway.servers.server_info(self.server, era_of(revision))

    def _instructions(self, era: Era) -> str:
        texts = self.gateway.servers.instructions(era)
        if self.server is not None:
            return texts.get(self.server, "")
        return "\n\n".join(
            _labelled(server, text) for server, text in texts.items() if self.shows(server)
        )


def _labelled(server: str, text: str) -> str:
    import html  # its table of names takes half a megabyte

    # A server must not be able to close its own block and speak as another.
    text = re.sub(r"(?i)<(?=\s*+/?\s*+server\b)", "&lt;", text.strip())
    return f'<server name="{html.escape(server)}">\n{text}\n</server>'
