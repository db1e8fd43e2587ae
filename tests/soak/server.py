"""A server whose input goes through a file, as an exact record of what it has read.

One system call takes the bytes out of the pipe and puts them there, so no fault can come between.
"""

import json
import os
import sys
import time

TOOLS = [{"name": "write"}, {"name": "read", "annotations": {"readOnlyHint": True}}]
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": TOOLS},
}

record = os.open(f"{sys.argv[1]}.{os.getpid()}.{time.time_ns()}", os.O_RDWR | os.O_CREAT)
rest = b""
while size := os.splice(0, record, 65536):
    *lines, rest = (rest + os.pread(record, size, os.lseek(record, 0, os.SEEK_CUR) - size)).split(
        b"\n"
    )
    for request in map(json.loads, lines):
        result = RESULTS.get(request["method"], {})
        if request["method"] == "tools/call":
            said = f"{request['params']['arguments']['number']} {os.getpid()}"
            result = {"content": [{"type": "text", "text": said}]}
        if "id" in request:
            answer = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            os.write(1, json.dumps(answer).encode() + b"\n")
