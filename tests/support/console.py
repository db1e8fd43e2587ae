"""A real `mcpsup ui`, and servers for it to show."""

import json
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.processes import MCPSUP, PATIENCE, wait_for

GALLERY = str(Path(__file__).with_name("gallery_server.py"))


def gallery(bench, name="a", script=None, **settings):
    """An entry for the gallery server, which keeps the journal of that name."""
    script = {"journal": str(bench.folder / f"{name}.journal"), **(script or {})}
    return {"command": sys.executable, "args": ["-S", GALLERY, json.dumps(script)], **settings}


def serve(bench, file="mcp.json", *, modern=False, **servers):
    """A host's sidecar, whose servers have had their first start."""
    host = bench.host("serve", "-c", bench.write({"mcpServers": servers}, file), modern=modern)
    host.request("tools/list")
    return host


class Console:
    """The process, and a client of its API that has the token."""

    def __init__(self, bench, *arguments):
        command = [*MCPSUP, "ui", *(arguments or ["--no-browser"])]
        self.process = bench.spawn(command, stdout=subprocess.PIPE)
        self.address = self.process.stdout.readline().decode().strip()
        self.base, _, self.token = self.address.partition("/?token=")
        headers = {"authorization": f"Bearer {self.token}"}
        client = httpx.Client(base_url=f"{self.base}/api", headers=headers, timeout=PATIENCE)
        self.http = bench.stack.enter_context(client)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).raise_for_status().json()

    def instances(self):
        return {one["pid"]: one for one in self.get("overview")["instances"]}

    def place(self, host, server="a"):
        """What names one of that host's servers in a request."""
        wait_for(lambda: self.instances().get(host.process.pid, {}).get("servers"))
        return {"instance": self.instances()[host.process.pid]["id"], "server": server}

    def finish(self, job):
        return wait_for(lambda: (now := self.get(f"jobs/{job['id']}"))["is_done"] and now)

    def call(self, place, tool, arguments="{}", **fields):
        request = {"method": "tools/call", "target": tool, "arguments": arguments, **fields}
        return self.finish(self.post("call", **place, **request))
