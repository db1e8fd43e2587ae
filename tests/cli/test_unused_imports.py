import subprocess
import sys

PROGRAM = """
import sys
from mcpsup.cli.unused_imports import leave_out_unused

leave_out_unused()
import asyncio, structlog

print("asyncio.events" in sys.modules)
from asyncio.tasks import sleep

async def main():
    print(await sleep(0, "it runs"), isinstance(asyncio.current_task(), asyncio.Task))

asyncio.run(main())
"""


def test_asyncio_is_not_loaded_for_the_log_but_for_whatever_uses_it():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.splitlines() == ["False", "it runs True"]
