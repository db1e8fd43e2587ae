"""The path of a call, as docs/architecture.md gives it."""

import os
import re
import sys
from pathlib import Path

import trio

import mcpsup
from mcpsup.observe.streams import Broadcast
from mcpsup.routing.gateway import open_gateway
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.stdio import StdioPeer
from mcpsup.supervision.caller import Client

PAGE = Path(__file__).parents[1] / "docs/architecture.md"
PACKAGE = Path(mcpsup.__file__).parent
ROW = re.compile(r"(?m)^\| `(\w+)` \| (.+?) \| `([\w/]+\.py)` \|")
CALL = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a__now"}}\n'
DEMO = {"command": sys.executable, "args": ["-m", "mcpsup.cli.demo_server", "clock"]}


def documented():
    runs = re.split(r"\n\*\*\d\. ", PAGE.read_text())[1:]
    return [
        [
            (owner, function, file)
            for owner, functions, file in ROW.findall(run)
            for function in re.findall(r"\w+", functions)
        ]
        for run in runs
    ]


def callers(frame):
    """Those within the package, innermost first."""
    while (frame := frame.f_back) and (path := Path(frame.f_code.co_filename)).is_relative_to(
        PACKAGE
    ):
        if (owner := frame.f_code.co_qualname.partition(".")[0]) != "Mailbox":
            yield owner, frame.f_code.co_name, str(path.relative_to(PACKAGE))


async def test_a_real_call_takes_the_documented_path(bench):
    stacks = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_qualname in ("Mailbox.send", "QueuedWriter.write"):
            stacks.append(list(callers(frame))[::-1])

    (input, requests), (answers, output) = pipes = os.pipe(), os.pipe()
    for fd in (*pipes[0], *pipes[1]):
        bench.stack.callback(os.close, fd)
    config, client = mcpsup.load_config({"mcpServers": {"a": DEMO}}), Client()
    client.introduce({})
    async with open_gateway(config, client, Broadcast()) as gateway, trio.open_nursery() as nursery:
        peer = StdioPeer(input, output)
        nursery.start_soon(
            peer.read, Session(View(gateway), client, peer.send, nursery), 999, peer.send
        )
        await gateway.waits.ready("a")
        await trio.testing.wait_all_tasks_blocked()
        sys.setprofile(note)
        try:
            os.write(requests, CALL)
            await trio.lowlevel.wait_readable(answers)
        finally:
            sys.setprofile(None)
        nursery.cancel_scope.cancel()
    assert stacks == documented() and len(stacks) == 4
