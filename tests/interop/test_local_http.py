"""FastMCP's own HTTP server, supervised by `command` and `url`."""

import signal
import socket
from pathlib import Path

from mcpsup import open_supervisor
from tests.support.processes import alive, send

FASTMCP = Path(__file__).with_name("differential") / ".venv/bin/fastmcp"
SERVER = """
import os
from fastmcp import FastMCP

mcp = FastMCP("notes")

@mcp.tool
def write(note: str) -> str:
    with open("notes.txt", "a") as notes:
        notes.write(note)
    return str(os.getpid())
"""


async def test_a_fastmcp_server_comes_back_from_a_kill_and_no_write_is_lost(tmp_path):
    (tmp_path / "notes.py").write_text(SERVER)
    with socket.socket() as reserved:  # bound, so that nothing else is given the port
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        entry = {
            "command": str(FASTMCP),
            "args": ["run", "notes.py", "--transport", "http", "--port", str(port), "--no-banner"],
            "url": f"http://127.0.0.1:{port}/mcp",
            "cwd": str(tmp_path),
        }
        async with open_supervisor({"mcpServers": {"notes": entry}}) as sup:
            old = (await sup.call_tool("notes__write", {"note": "a"})).text
            assert int(old) == sup.status()["notes"].pid
            send(old, signal.SIGKILL)
            new = (await sup.call_tool("notes__write", {"note": "b"})).text
            assert new != old and sup.status()["notes"].last_failure.signal == "SIGKILL"
    assert (tmp_path / "notes.txt").read_text() == "ab" and not alive(new)
