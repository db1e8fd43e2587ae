"""The echo server on Streamable HTTP, on loopback. It prints its port.

At /json an answer is a JSON body, and at /events an event stream, which is the SDKs' default.
A call with the argument `together` is held. Once that many are, the oldest `answers` are answered.
"""

import asyncio
import collections
import json
import re

from echo_server import answer

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
OK = b"HTTP/1.1 200 OK\r\nMcp-Session-Id: echo\r\n"


def empty(status):
    return b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % status


def as_json(body):
    return OK + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )


def as_events(body):
    event = b"event: message\ndata: %s\n\n" % body
    fields = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    return OK + fields + b"%x\r\n%s\r\n0\r\n\r\n" % (len(event), event)


FORMS = {b"/json": as_json, b"/events": as_events}
waiting = collections.deque()


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, blank_line, body = self.buffer.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if blank_line and len(body) == (int(length[1]) if length else 0):
            self.buffer = b""
            self.serve(*head.split(b" ", 2)[:2], body)

    def serve(self, verb, path, body):
        if path not in FORMS:
            self.transport.write(empty(b"404 Not Found"))
        elif verb != b"POST":
            self.transport.write(empty(b"405 Method Not Allowed"))
        elif reply := answer(request := json.loads(body)):
            arguments = (request.get("params") or {}).get("arguments", {})
            self.respond(FORMS[path](reply), arguments)
        else:
            self.transport.write(empty(b"202 Accepted"))

    def respond(self, response, arguments):
        if "together" not in arguments:
            self.transport.write(response)
            return
        waiting.append((self.transport, response))
        if len(waiting) == arguments["together"]:
            for _ in range(arguments["answers"]):
                transport, held = waiting.popleft()
                transport.write(held)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
