"""What a client is shown: every server as one, or a single server as itself."""

import html
import re
from typing import Any

import attrs

from mcpsup.catalog import disclosure
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import ServerError
from mcpsup.protocol import headers, revisions, translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import RequestId
from mcpsup.protocol.revisions import KINDS, TOOLS, Kind
from mcpsup.routing.gateway import Gateway


@attrs.frozen(eq=False)
class View:
    """The identity, capabilities and lists that a session presents to its client."""

    gateway: Gateway
    server: str | None = None
    # Calls that wait for a modern client's answer, by `requestState`. Any request may bring it.
    parked: dict[str, Any] = attrs.Factory(dict)
    only: frozenset[str] | None = None  # the servers of a client that may not use all

    def shows(self, server: str | None) -> bool:
        return self.server in (None, server) and (self.only is None or server in self.only)

    async def describe(self) -> Json:
        """Capabilities and instructions, once the servers have had their time to start."""
        await self.gateway.waits.greeted(self.server)
        description: Json = {"capabilities": self._capabilities()}
        if instructions := self._instructions():
            description["instructions"] = instructions
        return description

    @property
    def identity(self) -> Json:
        server_info = self.server is not None and self.gateway.servers.server_info(self.server)
        if not server_info:
            return revisions.IDENTITY
        stated = {key: value for key, value in server_info.identity.items() if value is not None}
        name, version = stated.get("name", self.server), stated.get("version", "")
        return {**stated, "name": str(name), "version": str(version)}

    async def listing(self, kind: Kind) -> Json:
        """The whole list on one page, since some hosts never ask for a second."""
        entries = await self.gateway.lists.entries(kind, self.server)
        entries = [entry for entry in entries if self.only is None or entry.server in self.only]
        if kind is not TOOLS or not (hiding := self.progressive_servers()):
            return {kind.field: [self.item(kind, entry) for entry in entries]}
        own = [
            disclosure.search_tool(hiding, f"Call them with {disclosure.CALL}."),
            disclosure.CALL_TOOL,
        ]
        shown = [entry for entry in entries if not self.gateway.catalog.is_deferred(entry)]
        return {kind.field: own + [self.item(kind, entry) for entry in shown]}

    def item(self, kind: Kind, entry: Entry) -> Json:
        return entry.item if self.server is not None else {**entry.item, kind.key: entry.exposed}

    def refuse_unsent(self, id: RequestId, revision: str) -> Json:
        """The answer to a request that was not run, since mcpsup is shutting down."""
        error = ServerError(translate.CALL_FAILED, "mcpsup is shutting down; nothing was run")
        return translate.error(id, error, revision)

    def tool(self, name: str) -> Json | None:
        entry = self.gateway.catalog.find(TOOLS, name, self.server)
        return entry.item if entry else None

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

    def _capabilities(self) -> Json:
        """Any list can change with a restart, whatever its server says. No extension is offered."""
        offered: Json = {kind.capability: {"listChanged": True} for kind in KINDS}
        offered |= {"logging": {}, "completions": {}}
        server_info = self.server is not None and self.gateway.servers.server_info(self.server)
        if not server_info or server_info.feature("resources", "subscribe"):
            offered["resources"]["subscribe"] = True
        if not server_info:
            return offered
        listed = {kind.capability for kind in server_info.kinds}
        return {
            name: as_object(server_info.capabilities.get(name)) | ours
            for name, ours in offered.items()
            if name in listed or server_info.offers(name)
        }

    def _instructions(self) -> str:
        texts = self.gateway.servers.instructions()
        if self.server is not None:
            return texts.get(self.server, "")
        return "\n\n".join(
            _labelled(server, text) for server, text in texts.items() if self.shows(server)
        )


def _labelled(server: str, text: str) -> str:
    # A server must not be able to close its own block and speak as another.
    text = re.sub(r"(?i)<(?=\s*+/?\s*+server\b)", "&lt;", text.strip())
    return f'<server name="{html.escape(server)}">\n{text}\n</server>'
