"""What HTTP hands on to a session: a revived client's capabilities, and modern notifications."""

import pytest
import trio

from mcpsup.protocol import codec
from mcpsup.sidecar.session import Session
from tests.support.memory import MODERN, Server
from tests.support.memory_http import serving

CAPABILITIES = {
    "elicitation": {"form": {}},
    "roots": {"listChanged": True},
    "tasks": {"requests": {"sampling": {"createMessage": {}}}},
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    "experimental": {"mine": {"level": 1.5}},
}


async def revived(monkeypatch, capabilities):
    resumed = []
    monkeypatch.setattr(Session, "resume", lambda self, *given: resumed.append(given[1]))
    async with serving(Server()) as site:
        client = await site.join(**capabilities)
        site.restart()
        await client.post({"id": 1, "method": "ping"})
    assert len(client.headers["mcp-session-id"]) < 2300
    return codec.decode(codec.encode(resumed[0]))


async def test_a_revived_session_has_its_clients_capabilities(autojump_clock, monkeypatch):
    assert await revived(monkeypatch, CAPABILITIES) == CAPABILITIES


async def test_only_what_is_too_large_is_left_out_of_a_session_id(autojump_clock, monkeypatch):
    large = {"large": {"text": "x" * 5000}}
    more = {"extensions": large | CAPABILITIES["extensions"], "sampling": large | {"tools": {}}}
    assert await revived(monkeypatch, CAPABILITIES | more) == CAPABILITIES | {
        "sampling": {"tools": {}}
    }


async def test_many_small_capabilities_do_not_crowd_out_tasks(autojump_clock, monkeypatch):
    kept = await revived(monkeypatch, {str(number): {} for number in range(999)} | CAPABILITIES)
    assert (kept["tasks"], kept["elicitation"]) == (CAPABILITIES["tasks"], {"form": {}})


@pytest.mark.parametrize(("stated", "status"), [(None, 202), ("x/told", 202), ("x/other", 400)])
async def test_a_modern_notification_reaches_the_server_unless_its_header_lies(
    autojump_clock, stated, status
):
    headers = {"mcp-protocol-version": MODERN} | ({"mcp-method": stated} if stated else {})
    async with serving(server := Server()) as site:
        sent = await site.send("POST", "/servers/a/mcp", headers, {"method": "x/told"})
        await trio.sleep(5)
    assert (sent.status, len(server.received("x/told"))) == (status, status == 202)
