"""The demo's two servers. Run as a script with `clock`, or with `notes FILE`."""

import json
import sys
import time
from pathlib import Path
from typing import Any

_TOOLS: dict[str, dict[str, Any]] = {
    "clock": {"name": "now", "annotations": {"readOnlyHint": True}},
    "notes": {"name": "append"},
}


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
            return {"result": {"tools": [{**_TOOLS[name], "inputSchema": {"type": "object"}}]}}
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
