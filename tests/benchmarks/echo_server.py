"""The cheapest useful server, so that what is measured is the proxy in front of it."""

import json
import sys

TOOL = {"name": "echo", "inputSchema": {"type": "object"}}

for line in sys.stdin.buffer:
    request = json.loads(line)
    match request.get("method"):
        case "tools/call":
            text = request["params"]["arguments"]["text"]
            body = {"result": {"content": [{"type": "text", "text": text}]}}
        case "tools/list":
            body = {"result": {"tools": [TOOL]}}
        case "initialize":
            revision = request["params"]["protocolVersion"]
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
            body = {"result": {"protocolVersion": revision, **about}}
        case _:
            body = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
