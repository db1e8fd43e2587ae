"""A loopback port without a token serves its own account and root.

tests/interop/test_second_account.py has the same with a real second account.
"""

import contextlib
import os
import socket
import struct
import sys
from pathlib import Path

import pytest
import trio

from mcpsup import ConfigError
from mcpsup.platform import peers
from mcpsup.platform.accounts import own_uid
from mcpsup.sidecar.http import listener
from tests.support.listening import listening
from tests.support.memory import Server

OTHER = own_uid() + 1
UPGRADE = {"connection": "upgrade", "upgrade": "websocket"}
GUARDED = [
    ("POST", "/mcp", {}),
    ("OPTIONS", "/mcp", {}),
    ("GET", "/mcp", UPGRADE),
    ("GET", "/sse", {}),
    ("POST", "/servers/a/mcp", {}),
    ("GET", "/servers/absent/sse", {}),
    ("GET", "/metrics", {}),
]


@contextlib.asynccontextmanager
async def connection(host="127.0.0.1", dialled=None):
    """A lookup, and the client's and the server's end of one connection."""
    [port] = await trio.open_tcp_listeners(0, host=host)
    with (
        port.socket,
        contextlib.closing(peers.PeerLookup(port.socket)) as lookup,
        socket.create_connection((dialled or host, port.socket.getsockname()[1])) as client,
    ):
        async with await port.accept() as accepted:
            yield lookup, client, accepted.socket


@pytest.mark.parametrize("uid", [OTHER, None])
async def test_another_or_an_unknown_account_gets_only_the_probes(monkeypatch, uid):
    monkeypatch.setattr(peers.PeerLookup, "uid", lambda *_: uid)
    async with listening(Server()) as http:
        for method, path, headers in GUARDED:
            refusal = await http.request(method, path, headers=headers)
            assert refusal.status_code == 403, path
            assert "MCPSUP_TOKEN" in refusal.text and "--allow-any-user" in refusal.text
        assert (await http.get("/healthz")).status_code == 200
        assert (await http.get("/readyz")).status_code in (200, 503)


@pytest.mark.parametrize("uid", [0, own_uid()])
async def test_the_owner_and_root_are_served_with_one_lookup_for_a_connection(monkeypatch, uid):
    lookups = []
    monkeypatch.setattr(peers.PeerLookup, "uid", lambda *_: lookups.append(1) or uid)
    async with listening(Server()) as http:
        assert [(await http.get("/metrics")).status_code for _ in range(3)] == [200] * 3
    assert len(lookups) == 1


@pytest.mark.parametrize(
    ("token", "flag", "sent", "status"),
    [("", True, "", 200), ("t", False, "t", 200), ("t", True, "wrong", 401)],
)
async def test_a_token_or_the_flag_needs_no_lookup(monkeypatch, token, flag, sent, status):
    monkeypatch.delattr(peers.PeerLookup, "__init__")
    monkeypatch.setenv("MCPSUP_TOKEN", token)
    async with listening(Server(), allow_any_user=flag) as http:
        answer = await http.get("/metrics", headers={"authorization": f"Bearer {sent}".strip()})
    assert answer.status_code == status


@pytest.mark.parametrize("lack", ["platform", "mapping"])
async def test_a_system_that_cannot_tell_accounts_apart_does_not_start(monkeypatch, lack):
    with monkeypatch.context() as patch, pytest.raises(ConfigError) as raised:
        if lack == "platform":
            patch.setattr(sys, "platform", "darwin")
        else:
            patch.setattr("mcpsup.platform.posix.peers.unmapped_uid", os.geteuid)
        where = listener.ListenOptions(host="127.0.0.1", port=0)
        await listener.serve_http(None, trio.CancelScope(), None, where)
    assert "MCPSUP_TOKEN" in str(raised.value) and "--allow-any-user" in str(raised.value)


async def test_the_flag_is_no_substitute_for_a_token_beyond_loopback():
    where = listener.ListenOptions(host="0.0.0.0", port=0, allow_any_user=True)
    with pytest.raises(ConfigError, match="Set MCPSUP_TOKEN"):
        await listener.serve_http(None, trio.CancelScope(), None, where)


@pytest.mark.parametrize(
    ("host", "dialled"),
    [("127.0.0.1", None), ("127.0.0.2", None), ("::1", None), ("127.0.0.1", "::ffff:127.0.0.1")],
)
async def test_the_kernel_names_the_client_also_after_a_half_close(host, dialled):
    async with connection(host, dialled) as (lookup, client, accepted):
        assert lookup.uid(accepted) == own_uid()
        client.shutdown(socket.SHUT_WR)
        assert await accepted.recv(1) == b""
        assert lookup.uid(accepted) == own_uid()


@pytest.mark.parametrize("reset", [False, True])
async def test_a_client_that_has_closed_its_socket_is_nobody(reset):
    async with connection() as (lookup, client, accepted):
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        client.close()
        assert lookup.uid(accepted) is None


@pytest.mark.parametrize(
    ("mapping", "unmapped"), [("0 0 4294967295", None), ("0 1000 1\n1 100000 65536", 777)]
)
def test_the_overflow_id_is_a_user_only_where_all_are_mapped(monkeypatch, mapping, unmapped):
    from mcpsup.platform.posix.peers import unmapped_uid

    files = {"uid_map": mapping, "overflowuid": "777\n"}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", lambda path: files[path.name])
        assert unmapped_uid() == unmapped
