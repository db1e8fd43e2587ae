import signal
import subprocess
import sys

import trio

from mcpsup.platform.posix import signals


async def test_a_hangup_asks_for_a_reload_where_one_is_awaited():
    with trio.fail_after(5), signals.stop_requests() as stops, signals.reload_requests() as reloads:
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGTERM)
        await anext(reloads)
        assert await anext(stops) == 128 + signal.SIGTERM


def test_the_standard_streams_get_their_modes_back():
    script = """
import os
from mcpsup.platform.own_process import nonblocking_stdio
with nonblocking_stdio():
    inside = os.get_blocking(0), os.get_blocking(1)
print(*inside, os.get_blocking(0), os.get_blocking(1))
"""
    said = subprocess.check_output([sys.executable, "-c", script], input="", text=True)
    assert said == "False False True True\n"
