"""A small MCP server on a loopback port. Its argument is a JSON script."""

import json
import os
import queue
import secrets
import signal
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPT = json.loads(sys.argv[1])
sessions, events, hoard = set(), queue.Queue(), []


def note(**entry):
    with open(SCRIPT["journal"], "a") as journal:  # noqa: PTH123
        if os.name == "nt":
            from append_lock import lock

            lock(journal)
        journal.write(json.dumps(entry) + "\n")


def call(name):
    if name == "crash":
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)
    elif name == "forget":
        sessions.clear()
    elif name == "grow":
        hoard.append(b"x" * 2**27)
    elif name == "unlisten":
        server.shutdown()
        server.socket.close()
    return os.environ.get("GREETING", "") if name == "greet" else str(os.getpid())


def answer(message):
    reply = {"jsonrpc": "2.0", "id": message["id"]}
    match message["method"]:
        case "initialize":
            info = {"name": "http", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        case "tools/list":
            names = ("write", "crash", "forget", "grow", "unlisten", "greet")
            result = {"tools": [{"name": one, "inputSchema": {"type": "object"}} for one in names]}
        case "tools/call":
            result = {"content": [{"type": "text", "text": call(message["params"]["name"])}]}
        case "ping":
            result = {}
        case _:
            return reply | {"error": {"code": -32601, "message": "unknown"}}
    return reply | {"result": result}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def reply(self, status, body=None, session=None):
        data = json.dumps(body).encode() if body else b""
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        if session:
            self.send_header("mcp-session-id", session)
        if SCRIPT.get("close"):
            self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(data)

    def do_DELETE(self):
        self.reply(200)

    def do_GET(self):
        if not SCRIPT.get("sse"):
            return self.reply(405)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        while True:
            self.wfile.write(f"data: {json.dumps(events.get())}\n\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session = self.headers.get("mcp-session-id")
        if (session and session not in sessions) or (SCRIPT.get("sse") and self.path == "/mcp"):
            return self.reply(404)
        note(**message, key=self.headers.get("x-key"))
        if "id" in message and SCRIPT.get("sse"):
            events.put(answer(message))
        elif "id" in message:
            if message["method"] == "initialize":
                sessions.add(session := secrets.token_hex(4))
            return self.reply(200, answer(message), session)
        return self.reply(202)


def on_term(*_):
    note(event="term")
    os._exit(0)


signal.signal(signal.SIGTERM, on_term)
note(event="start")
print("a banner", flush=True)
while "gate" in SCRIPT and not os.path.exists(SCRIPT["gate"]):
    time.sleep(0.01)
socket.getfqdn = str  # as in conftest.py
server = ThreadingHTTPServer(("127.0.0.1", SCRIPT["port"]), Handler)
note(event="listening")
server.serve_forever(0.01)
threading.Event().wait()
