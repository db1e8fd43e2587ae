import subprocess
import sys

PROGRAM = """
import sys
from mcpsup.cli.unused_imports import asyncio_deferred

with asyncio_deferred():
    import asyncio, structlog

print([name for name in sys.modules if name.startswith("asyncio")])

async def main():
    print(await asyncio.sleep(0, "it runs"), isinstance(asyncio.current_task(), asyncio.Task))

asyncio.run(main())
"""


def test_asyncio_is_not_loaded_for_the_log_but_for_whatever_uses_it():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert output.splitlines() == ["[]", "it runs True"]
