"""The `ui` command, which runs the web console."""

import click
import trio

from mcpsup.addresses import host_and_port
from mcpsup.cli.runner import run, say


@click.command()
@click.option(
    "--listen",
    type=host_and_port,
    default="0",
    metavar="[HOST:]PORT",
    help="A loopback address.  [default: any free port]",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def ui(listen: tuple[str, int], no_browser: bool) -> None:
    """Watch and steer every running mcpsup in a browser. Ctrl-C ends it."""
    from mcpsup.console import browser, service

    serving = trio.CancelScope()

    async def main() -> int:
        with serving:
            async with service.open_console(*listen) as address:
                say(address)
                say("The console is at that address. Keep its token to yourself.", err=True)
                if not no_browser:
                    await browser.open_privately(address)
                await trio.sleep_forever()
        return 0

    run(main, on_signal=serving.cancel)
