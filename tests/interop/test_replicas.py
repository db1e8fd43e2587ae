"""Two replicas behind the shipped nginx.conf, restarted in turn under the official SDK's calls."""

import asyncio
import contextlib
import itertools
import os
import re
import socket
import ssl
import subprocess
from collections import Counter
from pathlib import Path

import httpx2
import mcp
import pytest
import trustme
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import PATIENCE, wait_for

SHIPPED = Path(__file__).parents[2] / "configs" / "deploy" / "nginx.conf"
HOST = "mcp.example.com"
TOKEN = "the-token"
REVISIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}
# nginx chooses by the client's address, and sends some of these to each replica.
ADDRESSES = [f"127.0.0.{number}" for number in range(1, 5)]
ROUNDS = 3


@contextlib.contextmanager
def reserved_port():
    """A port that refuses connections while its server is away, and is given to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Replica:
    def __init__(self, bench, name):
        self.bench, self.name = bench, name
        self.port = bench.stack.enter_context(reserved_port())
        self.start()

    def start(self):
        # As on two machines, they share the key and nothing else.
        home = str(self.bench.folder / self.name)
        self.bench.env.update(MCPSUP_HOME=home, MCPSUP_TOKEN=TOKEN, MCPSUP_SECRET="the-key")
        config = {"mcpServers": {"a": self.bench.entry(self.name)}}
        self.process = self.bench.listen(
            config, "--allow-host", HOST, port=self.port, file=f"{self.name}.json"
        )
        wait_for(lambda: httpx2.get(self.process.url + "/readyz").is_success)

    def writes(self):
        return [arguments["key"] for arguments in self.bench.calls("write", self.name)]

    def wait_for_writes_of_both_eras(self):
        before = len(self.writes())
        wait_for(lambda: {key.split()[0] for key in self.writes()[before:]} == set(REVISIONS))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0


class Nginx:
    def __init__(self, bench, replicas):
        folder, authority = bench.folder, trustme.CA()
        certificate = authority.issue_cert("127.0.0.1")
        certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        self.trust = ssl.create_default_context()
        authority.configure_trust(self.trust)
        self.port = bench.stack.enter_context(reserved_port())
        self.errors = folder / "error.log"

        # The built-in temporary folders may be root's.
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
        text = re.sub(r" /(run|var/log/nginx|etc/nginx/tls)/", f" {folder}/", SHIPPED.read_text())
        for old, new in {
            "listen 443": f"listen 127.0.0.1:{self.port}",
            ":8081 ": f":{replicas[0].port} ",
            ":8082 ": f":{replicas[1].port} ",
            "\nhttp {": "\nhttp {" + temporary,
        }.items():
            assert text.count(old) == 1
            text = text.replace(old, new)
        (path := folder / "nginx.conf").write_text(text)
        # Under root, the workers would be another user, who cannot enter the folder.
        settings = "daemon off;" + ("user root;" if os.geteuid() == 0 else "")
        command = ["nginx", "-c", path, "-e", self.errors, "-g", settings]
        process = bench.spawn(command, stdin=subprocess.DEVNULL)
        wait_for(lambda: is_open(self.port) or process.poll() is not None)
        assert process.poll() is None, bench.log.read_text()

    @contextlib.asynccontextmanager
    async def client(self, mode, address):
        async with httpx2.AsyncClient(
            transport=httpx2.AsyncHTTPTransport(verify=self.trust, local_address=address),
            headers={"host": HOST, "authorization": f"Bearer {TOKEN}"},
            timeout=PATIENCE,
        ) as http:
            url = f"https://127.0.0.1:{self.port}/mcp"
            async with mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as one:
                assert one.protocol_version == REVISIONS[mode]
                yield one


@pytest.fixture
def replicas(bench):
    return [Replica(bench, name) for name in ("first", "second")]


@pytest.fixture
def nginx(bench, replicas):
    return Nginx(bench, replicas)


def test_no_call_fails_and_no_write_doubles_in_a_rolling_restart(replicas, nginx):
    written, failures = [], []

    def restart_in_turn():
        for replica, other in [replicas, replicas[::-1]] * ROUNDS:
            replica.wait_for_writes_of_both_eras()
            replica.stop()
            other.wait_for_writes_of_both_eras()
            replica.start()

    async def expect(client, answer, tool, **arguments):
        try:
            result = await client.call_tool(f"a__{tool}", arguments)
        except mcp.MCPError as error:
            failures.append((tool, arguments, error))
        else:
            if result.is_error or result.content[0].text != answer:
                failures.append((tool, arguments, result))

    async def keep_calling(mode, address, restarts):
        async with nginx.client(mode, address) as client:
            for number in itertools.takewhile(lambda _: not restarts.done(), itertools.count()):
                written.append(key := f"{mode} {address} {number}")
                await expect(client, key, "write", key=key)
                await expect(client, key, "echo", text=key)
                # So that each drain finds calls in flight.
                await expect(client, "done", "block", seconds=0.005)

    async def main():
        restarts = asyncio.create_task(asyncio.to_thread(restart_in_turn))
        clients = itertools.product(REVISIONS, ADDRESSES)
        await asyncio.gather(restarts, *(keep_calling(*client, restarts) for client in clients))

    asyncio.run(main())
    log = nginx.errors.read_text().splitlines()
    assert failures == [], "\n".join(line for line in log if "Connection refused" not in line)
    assert Counter(key for replica in replicas for key in replica.writes()) == Counter(written)
