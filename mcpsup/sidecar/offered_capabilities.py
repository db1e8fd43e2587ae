"""The capabilities that a client is told of: one server's own, or what can be routed to many."""

from mcpsup.client.handshake import ServerInfo
from mcpsup.protocol import capabilities, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import APPS, KINDS, MODERN, TASKS


def offered(server_info: ServerInfo | None, revision: str) -> Json:
    """Without a `server_info`, all that some server may yet need."""
    if server_info is None:
        found: Json = {kind.capability: {} for kind in KINDS}
        found |= {"resources": {"subscribe": True}, "logging": {}, "completions": {}}
        found["extensions"] = {APPS: {}}
    else:
        stated = server_info.capabilities
        found = {name: stated[name] for name in stated if server_info.offers(name)}
    # Any list can change with a restart, whatever its server says.
    for kind in KINDS if server_info is None else server_info.kinds:
        found[kind.capability] = as_object(found.get(kind.capability)) | {"listChanged": True}
    for name in found.keys() & {"logging", "completions", "experimental", "extensions", "tasks"}:
        found[name] = as_object(found[name])
    is_modern = revision >= MODERN
    if has_tasks(server_info, revision) and not capabilities.runs_tasks(found, modern=is_modern):
        legacy = found | {"tasks": capabilities.LEGACY_TASKS}
        found = capabilities.with_extensions(found, {TASKS: {}}) if is_modern else legacy
    is_own_era = server_info is not None and (server_info.revision == MODERN) == is_modern
    return found if is_own_era else capabilities.for_era(found, modern=is_modern)


def has_tasks(server_info: ServerInfo | None, revision: str) -> bool:
    if server_info is None:
        return revision >= tasks.SINCE
    is_modern = server_info.revision == MODERN
    return revision >= tasks.SINCE and capabilities.runs_tasks(
        server_info.capabilities, modern=is_modern
    )
