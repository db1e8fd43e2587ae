"""A package index for uv and a registry for npm, on loopback, with packages made on the spot.

Both have the package `tool`, an MCP server, and its dependency `part`. The server gives the
versions of both as its own. A broken release fails when it is loaded.
"""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PYTHON_SERVER = """
import json, sys, part
def main():
    for request in map(json.loads, sys.stdin):
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "tool", "version": f"{VERSION} {part.VERSION}"},
            },
            "tools/list": {"tools": []},
        }.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
NODE_SERVER = """
const part = require("part");
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  const result = {
    initialize: {
      protocolVersion: "2025-06-18",
      capabilities: { tools: {} },
      serverInfo: { name: "tool", version: `${exports.VERSION} ${part.VERSION}` },
    },
    "tools/list": { tools: [] },
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "no" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
});
"""


class PackageIndex(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.max_age = 0  # for how long a client may keep a page

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, name, version, *, broken=False):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self._publish_wheel(name, version, broken, now)
        self._publish_tarball(name, version, broken, now)

    def _publish_wheel(self, name, version, broken, now):
        code = "raise ImportError('a bad release')\n" * broken + f"VERSION = '{version}'\n"
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        if name == "tool":
            files["tool.py"] += PYTHON_SERVER
            files[f"{info}/METADATA"] += "Requires-Dist: part\n"
            files[f"{info}/entry_points.txt"] = "[console_scripts]\ntool = tool:main\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
        file = f"{name}-{version}-py3-none-any.whl"
        self.pages[f"/files/{file}"] = data.getvalue()
        empty = {"meta": {"api-version": "1.1"}, "name": name, "files": []}
        self.pages.setdefault(f"/simple/{name}/", empty)["files"].append(
            {"filename": file, "url": f"/files/{file}", "hashes": {}, "upload-time": now}
        )

    def _publish_tarball(self, name, version, broken, now):
        manifest = {"name": name, "version": version}
        code = "throw Error('a bad release');\n" * broken + f"exports.VERSION = '{version}';\n"
        if name == "tool":
            manifest |= {"bin": {"tool": "index.js"}, "dependencies": {"part": "^1.0.0"}}
            code = f"#!/usr/bin/env node\n{code}{NODE_SERVER}"
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tarball:
            for path, text in {"package.json": json.dumps(manifest), "index.js": code}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size, entry.mode = len(text), 0o755
                tarball.addfile(entry, io.BytesIO(text.encode()))
        self.pages[file := f"/files/{name}-{version}.tgz"] = data.getvalue()
        digest = base64.b64encode(hashlib.sha512(data.getvalue()).digest()).decode()
        dist = {"tarball": self.url + file, "integrity": f"sha512-{digest}"}
        page = self.pages.setdefault(f"/npm/{name}", {"name": name, "versions": {}, "time": {}})
        page["versions"][version], page["time"][version] = manifest | {"dist": dist}, now
        page["dist-tags"] = {"latest": version}


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        page = self.server.pages.get(self.path)
        body = page if isinstance(page, bytes) else json.dumps(page).encode()
        is_simple = self.path.startswith("/simple/")
        self.send_response(404 if page is None else 200)
        self.send_header("Content-Type", f"application/{'vnd.pypi.simple.v1+' * is_simple}json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", f"max-age={self.server.max_age}")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass
