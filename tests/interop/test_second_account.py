"""A real second account against a loopback port without a token. These tests need root."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess

import httpx
import pytest
import trustme

from tests.support.processes import MCPSUP, PATIENCE, wait_for

STRANGER = 4242
WEBSOCKET = [
    *("-H", "Connection: upgrade", "-H", "Upgrade: websocket"),
    *("-H", "Sec-WebSocket-Version: 13", "-H", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="),
]


@pytest.fixture(autouse=True)
def root():
    assert os.geteuid() == 0, "these tests need root, to be another user"


def get(user, url, *options):
    """The status and the body."""
    command = ["curl", "-q", "-sgk", "--noproxy", "*", "-w", "%{http_code}", *options, url]
    done = subprocess.run(
        command, user=user, cwd="/", capture_output=True, text=True, timeout=PATIENCE
    )
    return int(done.stdout[-3:]), done.stdout[:-3]


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize(
    ("host", "dialled"),
    [("127.0.0.1", "127.0.0.1"), ("[::1]", "[::1]"), ("127.0.0.1", "[::ffff:127.0.0.1]")],
)
def test_another_account_gets_only_the_probes(bench, host, dialled, tls):
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(
        certificate := bench.folder / "cert.pem"
    )
    options = ["--tls-cert", certificate] if tls else []
    url = bench.listen(bench.config(), *options, port=f"{host}:0").url.replace(host, dialled)
    named = ["-H", "Host: localhost"]
    assert get(0, url + "/metrics", *named)[0] == 200
    for path, *more in (["/metrics"], ["/sse"], ["/mcp", "--json", "{}"], ["/mcp", *WEBSOCKET]):
        status, body = get(STRANGER, url + path, *named, *more)
        assert status == 403 and "MCPSUP_TOKEN" in body and "--allow-any-user" in body
    assert get(STRANGER, url + "/healthz")[0] == 200
    wait_for(lambda: get(STRANGER, url + "/readyz")[0] == 200)


@pytest.mark.parametrize(("options", "writes"), [([], 0), (["--allow-any-user"], 1)])
def test_a_client_that_closes_before_it_is_accepted_is_not_taken_for_root(bench, options, writes):
    def call(key):
        params = {"name": "a__write", "arguments": {"key": key}}
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    sidecar = bench.listen(bench.config(), *options)
    hello = {"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
    url, headers = sidecar.url + "/mcp", {"accept": "application/json, text/event-stream"}
    # A legacy session's call goes on when its client has left.
    session = httpx.post(url, json=hello, headers=headers).headers["mcp-session-id"]
    headers["mcp-session-id"] = session
    body = json.dumps({**call("theirs"), "id": 2})
    fields = {"host": "localhost", "content-type": "application/json", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (fields | headers).items())

    sidecar.send_signal(signal.SIGSTOP)
    with contextlib.ExitStack() as stack:
        stack.callback(os.seteuid, 0)
        os.seteuid(STRANGER)
        client = stack.enter_context(socket.socket())
        client.connect(("127.0.0.1", sidecar.port))
        client.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
    sidecar.send_signal(signal.SIGCONT)

    assert httpx.post(url, json=call("mine"), headers=headers, timeout=PATIENCE).is_success
    wait_for(lambda: len(bench.calls("write")) > writes)
    assert bench.calls("write").count({"key": "theirs"}) == writes


def test_in_a_user_namespace_an_unmapped_account_is_refused(bench):
    command = [*MCPSUP, "serve", "-c", bench.write(bench.config()), "--listen", "0"]
    bench.spawn(["unshare", "--user", "--map-user=1000", *command])
    url = wait_for(lambda: re.search(r"http://[\d.:]+", bench.log.read_text()))[0] + "/metrics"
    assert [get(user, url)[0] for user in (0, STRANGER)] == [200, 403]


def test_it_does_not_start_under_the_id_that_all_unmapped_accounts_share(bench):
    command = [*MCPSUP, "serve", "-c", bench.write(bench.config()), "--listen", "0"]
    assert bench.spawn(["unshare", "--user", "--map-user=65534", *command]).wait(PATIENCE) == 2
    assert "MCPSUP_TOKEN" in bench.log.read_text()
