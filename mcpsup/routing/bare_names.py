"""Calls by a *bare name*: a tool's own name, which is how an MCP App's page knows it.

A call does not say which page made it, so a bare name leads to a tool only if no other app's page
could have meant another. Some hosts refuse a page's call to a name that is not listed. So a client
that shows pages is also given each bare name in its list, as a tool that the model cannot see.
"""

from collections.abc import Container, Iterator

import attrs

from mcpsup.catalog import apps
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import NotFound
from mcpsup.protocol.revisions import TOOLS
from mcpsup.text import quoted, shorten


def find(catalog: Catalog, name: str, among: Container[str] | None) -> Entry | NotFound | None:
    """What a bare name leads to, or why it is refused. None if it is to be just an unknown name."""
    servers = catalog.app_servers.having(name, among)
    entries = [entry for server in servers if (entry := catalog.find(TOOLS, name, server))]
    if not entries:
        return None
    if len(servers) > 1:
        named = shorten(", ".join(map(quoted, servers)), 200)
        return _refusal(name, f"several servers with pages have it: {named}")
    [entry] = entries
    if not apps.is_visible(entry.item, "app"):
        return None
    if catalog.is_reserved(name, entry.server, among):
        return _refusal(name, f"{quoted(entry.server)} has it, but the name is another server's")
    return entry


def listed(catalog: Catalog, server: str | None, among: Container[str] | None) -> Iterator[Entry]:
    """What to add to the tools of one `server`, or with None of all, for pages to call."""
    for offered in catalog.app_servers.all():
        name = offered.config.name
        if server not in (None, name) or not (among is None or name in among):
            continue
        for entry in catalog.entries(TOOLS, name):
            if not apps.is_visible(entry.item, "app"):
                continue
            if server is not None or entry.exposed == entry.own:
                is_renamed = entry.item["name"] != entry.own
                is_free = offered.config.own_tool_name(entry.own) == entry.own
                is_added = is_free and (is_renamed or catalog.is_deferred(entry))
            else:
                is_added = isinstance(find(catalog, entry.own, among), Entry)
            if is_added:
                item = apps.for_pages_only({**entry.item, "name": entry.own})
                yield attrs.evolve(entry, exposed=entry.own, item=item)


def _refusal(name: str, why: str) -> NotFound:
    return NotFound(
        f"The tool {quoted(name)} was not called, because {why}. "
        f"A page's call does not say which server it is for. {apps.WAY_OUT}"
    )
