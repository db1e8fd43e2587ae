"""For tests of the lock file with servers in memory."""

import attrs

from tests.support import memory
from tests.support.memory import supervise


def give_configs_a_file(monkeypatch, folder):
    """Returns the lock file that every supervisor of `tests.support.memory` then looks for."""
    plain, path = memory.config_of, folder / "mcp.json"
    monkeypatch.setattr(
        memory, "config_of", lambda *given, **top: attrs.evolve(plain(*given, **top), path=path)
    )
    return folder / "mcp.lock.json"


async def pin(servers, **top):
    async with supervise(servers, **top) as sup:
        await sup.accept_lock(await sup.review_lock())


def rewrite(server, name="write", **members):
    """Change a tool, or add one. The server does not say so."""
    old = next((one for one in server.tools if one["name"] == name), memory.tool(name))
    server.tools = [*(one for one in server.tools if one is not old), old | members]
