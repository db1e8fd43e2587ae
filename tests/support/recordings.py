"""Recordings, written line by line as `trace -o` would."""

import itertools
import json

from tests.support.memory import META, MODERN, text, tool

TOOLS = ("get", "put")


class Trace:
    """One server's lines. Unless `preamble` is false, it begins with the handshake and lists."""

    def __init__(self, path, *, modern=False, server="a", lines=None, preamble=True, **offered):
        self.path, self.modern, self.server = path, modern, server
        self.lines = [] if lines is None else lines
        self.connection = 1
        self._ids = itertools.count(1)
        if preamble:
            self._begin(offered)

    def _begin(self, offered):
        capabilities = {"tools": {}, "prompts": {}, "resources": {}, "logging": {}, **offered}
        identity = {"name": f"recorded {self.server}", "version": "3"}
        about = {"capabilities": capabilities, "instructions": "Get first."}
        if self.modern:
            about |= {"supportedVersions": [MODERN], "_meta": {META + "serverInfo": identity}}
        else:
            about |= {"protocolVersion": "2025-11-25", "serverInfo": identity}
        first = len(self.lines)
        self.pair("server/discover" if self.modern else "initialize", {}, about)
        self.pair("tools/list", {}, {"tools": [tool(name) for name in TOOLS]})
        self.pair("prompts/list", {}, {"prompts": [{"name": "greet"}]})
        self.pair("resources/list", {}, {"resources": [{"name": "n", "uri": "note://1"}]})
        templates = [{"name": "t", "uriTemplate": "note://{n}"}]
        self.pair("resources/templates/list", {}, {"resourceTemplates": templates})
        for line in self.lines[first:]:
            line["preamble"] = True
        self.lines[0]["version"] = 1

    def line(self, direction, message, **more):
        head = {"time": 1767000000.5, "server": self.server, "connection": self.connection}
        message = {"jsonrpc": "2.0", **message}
        self.lines.append({**head, "direction": direction, "message": message, **more})

    def send(self, method, params, *, id=None, **more):
        id = id or next(self._ids)
        params = {**params, "_meta": {"progressToken": id}}
        self.line("sent", {"id": id, "method": method, "params": params}, **more)
        return id

    def start(self, name, arguments=None, **options):
        return self.send("tools/call", {"name": name, "arguments": arguments or {}}, **options)

    def answer(self, id, result, **more):
        result = text(result) if isinstance(result, str) else result
        complete = {"resultType": "complete"} if self.modern else {}
        self.line("received", {"id": id, "result": complete | result}, **more)

    def refuse(self, id, code, message="no", **data):
        self.line("received", {"id": id, "error": {"code": code, "message": message, **data}})

    def notify(self, what, **params):
        self.line("received", {"method": f"notifications/{what}", "params": params})

    def cancel(self, id):
        self.line("sent", {"method": "notifications/cancelled", "params": {"requestId": id}})

    def pair(self, method, params, result):
        self.answer(self.send(method, params), result)

    def call(self, name, arguments, result):
        self.answer(self.start(name, arguments), result)

    def text(self):
        return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.lines)

    def save(self):
        self.path.write_text(self.text())
        return self.path
