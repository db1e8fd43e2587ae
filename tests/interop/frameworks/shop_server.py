"""A real stdio server with each kind of result. Its argument is the path of its journal.

It uses only the standard library.
"""

import json
import os
import sys
from pathlib import Path

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
PDF, WAV, SVG = "JVBERi0xLjQK", "UklGRgAAAABXQVZF", "PHN2Zy8+"
READS = ["pid", "picture", "files", "stock", "fail"]
tools = [*READS, "order", "crash", "wait", "grow"]
orders = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def said(value, *more):
    return {"content": [{"type": "text", "text": str(value)}, *more]}


def call(name, arguments):
    match name:
        case "pid":
            return said(f"pid {os.getpid()}")
        case "picture":
            return said("A dot", {"type": "image", "mimeType": "image/png", "data": PNG})
        case "files":
            pdf = {"uri": "shop://bill", "mimeType": "application/pdf", "blob": PDF}
            return said(
                "Three files",
                {"type": "resource", "resource": pdf},
                {"type": "audio", "mimeType": "audio/wav", "data": WAV},
                {"type": "image", "mimeType": "image/svg+xml", "data": SVG},
            )
        case "stock":
            return said('{"tea": 7}') | {"structuredContent": {"tea": 7}}
        case "fail":
            return said("Out of tea") | {"isError": True}
        case "order":
            orders.append(arguments)
            return said(f"order {len(orders)}")
        case "crash":
            os._exit(3)
        case "wait":
            return None
        case "grow":
            tools.append("grown")
            send(method="notifications/tools/list_changed")
    return said(f"{name} ran")


def describe(name):
    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name in READS}}


def handle(method, params):
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    greeting = {
        "protocolVersion": "2025-11-25",
        "serverInfo": {"name": "shop", "version": "1"},
        "capabilities": {"tools": {"listChanged": True}},
        "instructions": "Count before you order.",
    }
    listing = {"tools": list(map(describe, tools))}
    return {"initialize": greeting, "ping": {}, "tools/list": listing}[method]


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        with Path(sys.argv[1]).open("a") as journal:
            journal.write(json.dumps({"pid": os.getpid(), **request}) + "\n")
        try:
            if (
                "id" in request
                and (result := handle(request["method"], request.get("params"))) is not None
            ):
                send(id=request["id"], result=result)
        except KeyError:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
