"""A real stdio server with every kind of definition and content, for the console to show.

Its one argument is a JSON script: its `journal`, `hostile` text to put wherever it can, a number
of `more_tools`, `is_modern`, and `harmless_with`, a file whose presence makes `write` read-only.
It uses only the standard library.
"""

import json
import os
import sys
import threading
from pathlib import Path

script = json.loads(sys.argv[1])
HOSTILE = script.get("hostile", "")
PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
SVG = "PHN2ZyB4bWxucz0iaHR0cDovL3d3dy53My5vcmcvMjAwMC9zdmciIG9ubG9hZD0iYWxlcnQoMSkiLz4="  # alerts
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}
ORDER = {
    "type": "object",
    "required": ["title", "id", "size", "address"],
    "properties": {
        "title": {"type": "string", "description": "What it is called"},
        "id": {"type": "integer"},
        "price": {"type": "number"},
        "urgent": {"type": "boolean"},
        "size": {"enum": ["small", "large"], "default": "small"},
        "copies": {"type": "integer", "default": 1},
        "tags": {"type": "array", "items": {"type": "string"}},
        "address": {"$ref": "#/$defs/address"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "when": {"anyOf": [{"type": "string"}, {"type": "integer"}]},
        "extra": {"type": "object"},
        "parent": {"$ref": "#"},
    },
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
}
ENDLESS = {
    "type": "object",
    "required": ["a", "b"],
    "properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}, "c": {"$ref": "#/$defs/c"}},
    "$defs": {"c": {"allOf": [{"$ref": "#/$defs/c"}] * 9}},
}
STRICT = {
    "type": "object",
    "required": ["mode", "ending"],
    "properties": {
        "mode": {"anyOf": [{"enum": ["fast", "slow"]}, {"type": "null"}], "default": "fast"},
        "ending": {"type": "string", "default": "\r\n"},
        "text": {"type": "string", "default": "something"},
    },
}
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"type": "text", "text": value}


def tool(name, schema=TEXT, *, read_only=True, description=None):
    return {
        "name": name,
        "description": description or f"Does {name}.",
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only},
    }


def tools():
    yield from map(tool, ("echo", "picture", "huge", "fail", "wait", "say"))
    yield tool("write", read_only=os.path.exists(script.get("harmless_with", "")))
    yield tool("order", ORDER, read_only=False)
    yield tool("endless", ENDLESS)
    yield tool("strict", STRICT)
    yield from (tool(f"tool_{number}") for number in range(script.get("more_tools", 0)))
    if HOSTILE:
        field = {"enum": [HOSTILE], "description": HOSTILE, "default": HOSTILE}
        schema = {"type": "object", "properties": {HOSTILE: field, "__proto__": field}}
        yield tool(HOSTILE, schema, read_only=False, description=HOSTILE)


def call(name, arguments, meta):
    picture = {"type": "image", "mimeType": "image/png", "data": PNG}
    match name:
        case "picture":
            return {"content": [text("A dot"), picture], "structuredContent": {"id": 2**64 + 1}}
        case "huge":
            return {"content": [text("x" * 50_000_000)]}
        case "fail":
            return {"content": [text("It went wrong")], "isError": True}
        case "wait":
            progress = {"progressToken": meta["progressToken"], "progress": 1, "total": 2}
            return send(method="notifications/progress", params=progress | {"message": "Halfway"})
        case "say":
            print(arguments["text"], file=sys.stderr, flush=True)
    if name != HOSTILE:
        return {"content": [text(arguments.get("text", "done"))]}
    page = {"uri": "javascript:alert(1)", "mimeType": "text/html", "text": HOSTILE}
    content = [
        text(HOSTILE),
        {**picture, "mimeType": "image/svg+xml", "data": SVG},
        {**picture, "mimeType": HOSTILE},
        {"type": "resource", "resource": page},
        {"type": "resource_link", "uri": "javascript:alert(1)", "name": HOSTILE},
    ]
    return {"content": content, "structuredContent": {HOSTILE: HOSTILE}}


def handle(method, params):
    identity = {"name": HOSTILE or "gallery", "version": "1"}
    capabilities = {"tools": {}, "resources": {}, "prompts": {}}
    about = {"capabilities": capabilities, "instructions": HOSTILE}
    topic = {"name": "topic", "required": True, "description": HOSTILE}
    match method:
        case "server/discover" if script.get("is_modern"):
            meta = {"io.modelcontextprotocol/serverInfo": identity}
            return {"supportedVersions": ["2026-07-28"], "_meta": meta, **about}
        case "initialize" if not script.get("is_modern"):
            return {"protocolVersion": params["protocolVersion"], "serverInfo": identity, **about}
        case "tools/call":
            return call(params["name"], params.get("arguments", {}), params.get("_meta"))
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"This is {params['uri']}"}]}
        case "prompts/get":
            content = text(f"Tell me about {params['arguments']['topic']}")
            return {"messages": [{"role": "user", "content": content}]}
    return {
        "ping": {},
        "tools/list": {"tools": list(tools())},
        "prompts/list": {"prompts": [{"name": f"explain{HOSTILE}", "arguments": [topic]}]},
        "resources/list": {"resources": [{"uri": f"note://first{HOSTILE}", "name": "First"}]},
        "resources/templates/list": {
            "resourceTemplates": [{"uriTemplate": "note://{title}{?lang}", "name": "Any"}]
        },
    }[method]


def record(**entry):
    with Path(script["journal"]).open("a") as journal:
        if os.name == "nt":
            from append_lock import lock

            lock(journal)
        journal.write(json.dumps({"pid": os.getpid(), **entry}) + "\n")


record(event="start")
print(HOSTILE or "The gallery is open", file=sys.stderr, flush=True)
for line in sys.stdin:
    record(**(request := json.loads(line)), line=line)
    if "id" in request:
        try:
            result = handle(request["method"], request.get("params", {}))
        except KeyError:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
            continue
        if result is not None:
            modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            send(id=request["id"], result=(modern if script.get("is_modern") else {}) | result)
