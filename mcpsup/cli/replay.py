"""`replay`: be a recorded server, on stdio.

The server is in memory, and is served as `wrap` serves a real one. That is what fits its answers,
questions and tasks to the client's revision.
"""

from typing import Final

import click
import trio

from mcpsup import testing
from mcpsup.cli.runner import FAILED, run
from mcpsup.observe.streams import Broadcast
from mcpsup.platform import own_process
from mcpsup.routing.gateway import open_gateway
from mcpsup.sidecar.stdio import serve_stdio
from mcpsup.text import count, printable

# Not the recorded name, so that nothing in the file becomes part of a config.
_NAME: Final = "replay"
# So few that they fit into a pipe, since a host may never read our stderr.
_MAX_REPORTED: Final = 20


class _Reporting(testing.Replay):
    """A replay that reports on stderr, and keeps nothing for a test to look at."""

    _HOW_TO_CHOOSE = "--server NAME"
    _keeps_journal = False
    missed = 0

    def _warn(self, message: str) -> None:
        _report(message)

    def _on_unrecorded(self, reason: str) -> None:
        self.missed += 1
        if self.missed <= _MAX_REPORTED:
            _report(reason)


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--server", metavar="NAME", help="Which one, if the recording has several.")
def replay(file: str, server: str | None) -> None:
    """Be a server that `trace -o` recorded, on stdio.

    The exit status is 1 if a call was not in the recording.
    """
    stop = trio.CancelScope()

    async def main() -> int:
        recorded = _Reporting(file, server=server)
        config = testing.config({_NAME: recorded})
        await serve_stdio(lambda client: open_gateway(config, client, Broadcast()), stop, _NAME)
        if recorded.missed:
            _report(f"the recording had no answer to {count(recorded.missed, 'call')}.")
        return FAILED if recorded.missed else 0

    run(main, on_signal=stop.cancel)


def _report(text: str) -> None:
    own_process.write_stderr(f"mcpsup: {printable(text)}\n".encode())
