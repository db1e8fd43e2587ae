"""Routing a call under `toolOverrides`: its tool's new name, fixed arguments and timeout.

These steps are taken only for a server that has overrides, so no other call pays for them.
"""

from msgspec.structs import replace

from mcpsup.catalog import apps, overrides
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config import placeholders
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.supervision.request import CallRequest


def find(catalog: Catalog, config: ServerConfig, request: CallRequest) -> Entry | None:
    """The tool that a call to this one server means, where some of its tools are renamed.

    The library's `server=` and the console go by own names. A host in front of the server goes by
    new ones. An own name would be a way around its permission rules, but a page knows no other.
    """
    name, server = request.target, config.name
    own = config.own_tool_name(name)
    if request.client.endpoint is None:
        return catalog.find(TOOLS, name if name in catalog.lists(server)[TOOLS] else own, server)
    may_be_page = request.audience == "app" and catalog.app_servers.having(own, {server})
    entry = catalog.find(TOOLS, own, server)
    if entry is None or not (config.tool_name(own) == name or may_be_page):
        return None
    return None if request.audience == "model" and apps.is_app_only(entry.item) else entry


def apply(
    config: ServerConfig, entry: Entry, request: CallRequest, params: Json
) -> tuple[CallRequest, Json]:
    """The request that the actor gets, and the parameters that the server gets."""
    if request.kind is not TOOLS or (override := config.tool_overrides.get(entry.own)) is None:
        return request, params
    params = overrides.with_fixed_arguments(config, entry.own, params, entry.item)
    if config.secrets and (secret := placeholders.members_with_any(override.arguments)):
        request = replace(request, secret_arguments=secret)
    if override.timeout and request.timeout is None:
        request = replace(request, timeout=min(override.timeout, config.max_timeout))
    return request, params
