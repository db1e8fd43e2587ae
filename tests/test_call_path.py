"""The path of a call, as docs/architecture.md gives it."""

import itertools
import re
import sys
from pathlib import Path

import trio

from mcpsup.config.load import load_config
from mcpsup.observe.streams import Broadcast
from mcpsup.routing.gateway import open_gateway
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.sessions import LEGACY, Peer

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"(?m)^\| `(\w+\.\w+)` \| `([\w/]+\.py)` \|")


async def test_a_real_call_takes_the_documented_path(bench):
    runs = re.split(r"\n\*\*\d\. ", (ROOT / "docs/architecture.md").read_text())[1:]
    documented = [ROW.findall(run) for run in runs]
    named, seen = {row for run in documented for row in run}, []

    def note(frame, event, _):
        row = (frame.f_code.co_qualname, frame.f_code.co_filename.rpartition("/mcpsup/")[2])
        if event == "call" and row in named and row not in [one for _, one in seen]:
            seen.append((trio.lowlevel.current_task(), row))

    demo = {"command": sys.executable, "args": ["-m", "mcpsup.cli.demo_server", "clock"]}
    config, client, peer = load_config({"mcpServers": {"a": demo}}), Client(), Peer(LEGACY, {})
    async with trio.open_nursery() as nursery, open_gateway(config, client, Broadcast()) as gateway:
        peer.session = Session(View(gateway), client, peer.take, nursery)
        await peer.greet()
        await gateway.waits.started()
        await trio.testing.wait_all_tasks_blocked()
        sys.setprofile(note)
        try:
            await peer.call("a__now")
        finally:
            sys.setprofile(None)
    by_task = itertools.groupby(seen, key=lambda step: step[0])
    assert [[row for _, row in steps] for _, steps in by_task] == documented
    assert len(documented) == 4
