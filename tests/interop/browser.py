"""Playwright's MCP server in Debian's Chromium, and pages for it on loopback.

A test file imports the fixtures that it uses. What is missing is installed at their first use.
"""

import http.server
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

PACKAGE = "@playwright/mcp@0.0.86"
FOLDER = Path(__file__).with_name(".peers") / PACKAGE.replace("/", "-")
# With these, Chromium reaches nothing but loopback.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def install_server():
    program = FOLDER / "node_modules" / ".bin" / "playwright-mcp"
    if not program.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        quiet = ["--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(["npm", "install", "--prefix", FOLDER, *quiet, PACKAGE], check=True)
    return str(program)


def install_chromium():
    if shutil.which("chromium") is None:
        if os.geteuid() != 0 or shutil.which("apt-get") is None:
            pytest.fail("This needs chromium. Install Debian's package, or run this as root.")
        environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        for command in (["update"], ["install", "-y", "--no-install-recommends", "chromium"]):
            subprocess.run(["apt-get", "-qq", *command], env=environment, check=True)
    return shutil.which("chromium")


@pytest.fixture
def playwright(tmp_path):
    """Gives the server's entry for a config. `executable` takes the place of Chromium."""
    program, chromium = install_server(), install_chromium()
    settings = tmp_path / "playwright.json"
    settings.write_text(json.dumps({"browser": {"launchOptions": {"args": CHROMIUM_FLAGS}}}))

    def entry(*flags, executable=chromium, **keys):
        args = ["--headless", "--isolated", "--config", str(settings)]
        args += ["--executable-path", str(executable), *flags]
        args += ["--no-sandbox"] if os.geteuid() == 0 else []  # or it does not start as root
        return {"command": program, "args": args, "cwd": str(tmp_path), **keys}

    return entry


class _Pages(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = f"<title>Page</title><h1>This is {self.path}</h1>".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site():
    """The address of a site whose page at `/x` has the heading "This is /x"."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Pages) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


if __name__ == "__main__":  # so that the install need not count towards a test's time limit
    install_server()
    install_chromium()
