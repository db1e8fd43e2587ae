"""Installing the peers, and starting every route to the echo server."""

import contextlib
import itertools
import json
import os
import platform
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.benchmarks import release
from tests.benchmarks.clients import HttpClient, StdioClient
from tests.benchmarks.release import CHECKOUT, PYTHONS, RELEASE

HERE = Path(__file__).parent
PEERS = HERE / ".peers"
SERVER = [sys.executable, "-S", str(HERE / "echo_server.py")]
ENTRY = {"command": SERVER[0], "args": SERVER[1:]}
MCPSUP, RELEASED = ([*PYTHONS[name], "-m", "mcpsup"] for name in ("mcpsup", RELEASE))
FROM_PYPI = {"fastmcp": "fastmcp==4.2.*", "mcp-proxy": "mcp-proxy==0.13.*"}
FROM_NPM = ["mcp-proxy@6.7", "supergateway@4.0", "mcp-remote@0.18"]
ON_STDIO = ["direct", "mcpsup", RELEASE, "fastmcp"]
ON_HTTP = ["mcpsup", RELEASE, "fastmcp", "mcp-proxy (PyPI)", "mcp-proxy (npm)", "supergateway"]
BRIDGES = ["mcpsup", RELEASE, "mcp-remote", "mcp-proxy (PyPI)"]


def install():
    release.install()
    for name, requirement in FROM_PYPI.items():
        if not (PEERS / name / "bin" / name).exists():
            subprocess.run([sys.executable, "-m", "venv", PEERS / name], check=True)
            subprocess.run([PEERS / name / "bin/pip", "install", "-q", requirement], check=True)
    if not all((PEERS / "node_modules/.bin" / one.partition("@")[0]).exists() for one in FROM_NPM):
        npm = ["npm", "install", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run([*npm, "--prefix", PEERS, *FROM_NPM], check=True)


def versions():
    found = [f"Python {platform.python_version()}", RELEASE]
    for name in FROM_PYPI:
        [path] = (PEERS / name).glob(f"lib/*/site-packages/{name.replace('-', '_')}-*.dist-info")
        found.append(path.stem)
    for name in [one.partition("@")[0] for one in FROM_NPM]:
        package = json.loads((PEERS / "node_modules" / name / "package.json").read_text())
        found.append(f"{name}@{package['version']}")
    return ", ".join([*found, "Node " + subprocess.getoutput("node --version")])


def family(process, script=SERVER[2]):
    """A proxy and its helpers, without the servers."""
    top = psutil.Process(process.pid)
    members = [top, *top.children(recursive=True)]
    return [one for one in members if one.cmdline()[2:3] != [script]]


def megabytes(process):
    return sum(one.memory_info().rss for one in family(process)) / 1e6


class Routes(contextlib.ExitStack):
    """Whatever is started through this ends with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count()
        self.env = os.environ | {
            "MCPSUP_HOME": str(folder / "home"),
            "PYTHONPATH": str(CHECKOUT),
            "MCP_REMOTE_CONFIG_DIR": str(folder / "mcp-remote"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "FASTMCP_CHECK_FOR_UPDATES": "off",
            "FASTMCP_TELEMETRY_MODE": "off",
            "NODE_OPTIONS": f"--require {HERE.parent / 'support/loopback.cjs'}",
        }

    def environment(self, command):
        """Only the checkout's own Python sees the checkout. The release keeps its state apart."""
        if command[0] == sys.executable:
            return self.env
        return self.env | {"PYTHONPATH": "", "MCPSUP_HOME": str(self.folder / "release-home")}

    def config(self, servers=None):
        path = self.folder / f"mcp-{next(self._numbers)}.json"
        path.write_text(json.dumps({"mcpServers": servers or {"a": ENTRY}}))
        return str(path)

    def spawn(self, command, stdout=subprocess.PIPE):
        streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            command, env=self.environment(command), start_new_session=True, bufsize=65536, **streams
        )
        self.enter_context(process)
        self.callback(_end, process)
        return process

    def stdio(self, name, config=None):
        config = config or self.config()
        command = {
            "direct": SERVER,
            "mcpsup": [*MCPSUP, "serve", "-c", config],
            RELEASE: [*RELEASED, "serve", "-c", config],
            "mcpsup connect": [*MCPSUP, "connect", "-c", config, "--linger", "0"],
            "fastmcp": [PEERS / "fastmcp/bin/fastmcp", "run", config, "--no-banner"],
        }[name]
        return StdioClient(self.spawn(command)).open()

    def http(self, name):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        config, node, at = self.config(), PEERS / "node_modules/.bin", ["--port", str(port)]
        fastmcp = [PEERS / "fastmcp/bin/fastmcp", "run", config, "--no-banner", "-t", "http"]
        pypi = [PEERS / "mcp-proxy/bin/mcp-proxy", "--named-server-config", config]
        gateway = ["--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none"]
        command = {
            "mcpsup": [*MCPSUP, "serve", "-c", config, "--listen", str(port)],
            RELEASE: [*RELEASED, "serve", "-c", config, "--listen", str(port)],
            "fastmcp": [*fastmcp, *at],
            "mcp-proxy (PyPI)": [*pypi, *at],
            "mcp-proxy (npm)": [node / "mcp-proxy", "--host", "127.0.0.1", *at, "--", *SERVER],
            "supergateway": [node / "supergateway", "--stdio", " ".join(SERVER), *gateway, *at],
        }[name]
        process = self.spawn(command, stdout=subprocess.DEVNULL)
        path = "/servers/a/mcp" if "PyPI" in name else "/mcp"
        while process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError):
                client = HttpClient(port, path)
                self.callback(client.close)
                client.process = process
                return client.open()
            time.sleep(0.002)
        raise RuntimeError(f"{name} did not start")

    def remote(self):
        """Start the echo server on HTTP, and return its address."""
        process = self.spawn([*SERVER[:2], HERE / "remote_server.py"])
        return f"http://127.0.0.1:{int(process.stdout.readline())}"

    def bridge(self, name, url):
        npm, pypi = PEERS / "node_modules/.bin/mcp-remote", PEERS / "mcp-proxy/bin/mcp-proxy"
        command = {
            "mcpsup": [*MCPSUP, "wrap", url],
            RELEASE: [*RELEASED, "wrap", url],
            "mcp-remote": [npm, url, "--transport", "http-only", "--silent"],
            "mcp-proxy (PyPI)": [
                pypi,
                url,
                "--transport",
                "streamablehttp",
                "--log-level",
                "ERROR",
            ],
        }[name]
        return StdioClient(self.spawn(command)).open()

    def another(self, client):
        other = HttpClient(client.port, client.path)
        self.callback(other.close)
        return other.open()


def _end(process):
    """It leads a group of its own, and has not been reaped, so the id is still its own."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
