"""The cheapest useful server, so that what is measured is the proxy. An argument adds tools."""

import json
import sys
import time

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
NAMES = ["echo", *(f"echo{number}" for number in range(1, int(sys.argv[1]) if sys.argv[1:] else 1))]


def result(request):
    params = request.get("params") or {}
    match request["method"]:
        case "tools/call":
            if pause := params["arguments"].get("sleep"):
                time.sleep(pause)
            return {"content": [{"type": "text", "text": params["arguments"]["text"]}]}
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
            return {"protocolVersion": params["protocolVersion"], **about}
        case "tools/list":
            about = {"description": "Says it back.", "annotations": {"readOnlyHint": True}}
            return {"tools": [{"name": name, "inputSchema": SCHEMA, **about} for name in NAMES]}
        case "ping":
            return {}


def answer(request):
    """The encoded answer; nothing if the message is not a request."""
    if "id" not in request or "method" not in request:
        return b""
    outcome = {"result": result(request)}
    if outcome["result"] is None:
        outcome = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode()


if __name__ == "__main__":
    for line in open(0, "rb", 65536):  # noqa: SIM115
        if reply := answer(json.loads(line)):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()
