"""Bare MCP clients that cost as little as possible, so that what is measured is the proxy."""

import socket

from msgspec.json import decode, encode

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


class Client:
    id = 0

    def open(self):
        self.request("initialize", **HELLO)
        self.notify("notifications/initialized")
        self.tools = [tool["name"] for tool in self.request("tools/list")["tools"]]
        return self

    def reconnect(self):
        """Some peers drop an idle connection within seconds."""

    def start(self, method, **params):
        self.id += 1
        self.send({"jsonrpc": "2.0", "id": self.id, "method": method, "params": params})

    def request(self, method, **params):
        self.start(method, **params)
        return self.result()

    def start_echo(self, text, **more):
        self.start("tools/call", name=self.tools[0], arguments={"text": text, **more})

    def echo(self, text="hello"):
        self.start_echo(text)
        assert self.result()["content"][0]["text"] == text


class StdioClient(Client):
    def __init__(self, process):
        self.process = process

    def send(self, message):
        self.process.stdin.write(encode(message) + b"\n")
        self.process.stdin.flush()

    def notify(self, method):
        self.send({"jsonrpc": "2.0", "method": method})

    def result(self):
        while (reply := decode(self.process.stdout.readline())).get("id") != self.id:
            pass
        return reply["result"]

    def any_result(self):
        """The next answer, to whichever of the calls in flight."""
        while "method" in (reply := decode(self.process.stdout.readline())):
            pass
        return reply["result"]


class HttpClient(Client):
    def __init__(self, port, path):
        self.port, self.path, self.session = port, path, ""
        self.connect()

    def connect(self):
        self.socket = socket.create_connection(("127.0.0.1", self.port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb", 65536)

    def close(self):
        self.input.close()
        self.socket.close()

    def reconnect(self):
        self.close()
        self.connect()

    def head(self, method):
        return (
            f"{method} {self.path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n{self.session}"
            "Accept: application/json, text/event-stream\r\n"
        )

    def send(self, message):
        body = encode(message)
        fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        self.socket.sendall((self.head("POST") + fields).encode() + body)

    def notify(self, method):
        self.send({"jsonrpc": "2.0", "method": method})
        self._body()

    def result(self):
        body = self._body()
        events = [line[5:] for line in body.split(b"\n") if line.startswith(b"data:")]
        return decode(events[-1] if events else body)["result"]

    def listen(self):
        """Open the GET stream, on a connection of its own."""
        stream = socket.create_connection(("127.0.0.1", self.port))
        stream.sendall(f"{self.head('GET')}\r\n".encode())
        assert stream.recv(4096).startswith(b"HTTP/1.1 200")
        return stream

    def _body(self):
        status, fields = self.input.readline(), {}
        while line := self.input.readline().strip():
            name, _, value = line.decode().partition(": ")
            fields[name.lower()] = value
        if status[9:10] != b"2":
            raise ConnectionError(status)
        if session := fields.get("mcp-session-id"):
            self.session = f"Mcp-Session-Id: {session}\r\nMCP-Protocol-Version: 2025-06-18\r\n"
        if "transfer-encoding" not in fields:
            return self.input.read(int(fields.get("content-length", 0)))
        chunks = []
        while size := int(self.input.readline(), 16):
            chunks.append(self.input.read(size))
            self.input.readline()
        self.input.readline()
        return b"".join(chunks)
