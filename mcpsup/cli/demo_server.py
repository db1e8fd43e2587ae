"""The demo's three servers. Run as a script with `clock`, `bank` or `notes FILE`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

_TOOLS: dict[str, list[dict[str, Any]]] = {
    "clock": [{"name": "now", "annotations": {"readOnlyHint": True}}],
    "bank": [{"name": "login"}, {"name": "balance", "annotations": {"readOnlyHint": True}}],
    "notes": [{"name": "append"}],
}
_users: list[str] = []  # who has logged in, which a crash forgets


def _bank(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    if tool == "login":
        _users.append(arguments["user"])
    text = f"{_users[-1]} has 100" if _users else "Log in first."
    return {"content": [{"type": "text", "text": text}], "isError": not _users}


def _answer(request: dict[str, Any], name: str, file: str = "") -> dict[str, Any]:
    match request["method"]:
        case "initialize":
            identity = {"name": name, "version": "1"}
            revision = request["params"]["protocolVersion"]
            result = {"protocolVersion": revision, "capabilities": {"tools": {}}}
            return {"result": {**result, "serverInfo": identity}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            tools = [{**tool, "inputSchema": {"type": "object"}} for tool in _TOOLS[name]]
            return {"result": {"tools": tools}}
        case "tools/call" if name == "bank":
            return {"result": _bank(request["params"]["name"], request["params"]["arguments"])}
        case "tools/call" if name == "clock":
            time.sleep(0.04)  # long enough to be killed in the middle of
            return {"result": {"content": [{"type": "text", "text": time.strftime("%X")}]}}
        case "tools/call":
            with Path(file).open("a") as notes:
                notes.write(f"{request['params']['arguments']['text']}\n")
            return {"result": {"content": [{"type": "text", "text": "saved"}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            answer = {"jsonrpc": "2.0", "id": request["id"], **_answer(request, *sys.argv[1:])}
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
