"""`login` and `logout`."""

import sys
from urllib.parse import urlsplit

import click
import trio

from mcpsup.cli.running import run, say
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.config.variables import literal
from mcpsup.embed import logins
from mcpsup.errors import ConfigError
from mcpsup.text import printable, quoted, suggestion

_config_option = click.option(
    "-c", "--config", "path", metavar="FILE", help="The config. Without it, SERVER is a URL."
)


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://", "ws://", "wss://"))


def name_for(url: str) -> str:
    """The name of a server that has no config: the same for `wrap` as for `login`."""
    try:
        return urlsplit(url).hostname or "server"
    except ValueError:
        return "server"


@click.command()
@_config_option
@click.option("--no-browser", is_flag=True, help="Only print the address to visit.")
@click.argument("server")
def login(path: str | None, no_browser: bool, server: str) -> None:
    """Log in to a remote server. A running mcpsup picks the login up by itself."""

    async def visit(url: str) -> str | None:
        say(f"Visit this address to log in:\n\n{url}\n", err=True)
        say("If the browser is on another machine, paste the address that it ends at:", err=True)
        async with trio.open_nursery() as nursery:
            if not no_browser:
                nursery.start_soon(logins.open_browser, url)
            pasted = await _read_line()
            if pasted:
                nursery.cancel_scope.cancel()
        return pasted

    async def main() -> int:
        config = _find(path, server)
        await logins.login(config, visit)
        say(f"{printable(config.name)}: logged in")
        return 0

    run(main)


@click.command()
@_config_option
@click.argument("server")
def logout(path: str | None, server: str) -> None:
    """Forget a remote server's tokens, and revoke them where that is offered."""

    async def main() -> int:
        config = _find(path, server)
        was_logged_in = await logins.logout(config)
        say(f"{printable(config.name)}: {'logged out' if was_logged_in else 'was not logged in'}")
        return 0

    run(main)


async def _read_line() -> str:
    from mcpsup.transports.pipes import read_chunk

    text = b""
    while not (text.strip() and text.endswith(b"\n")):
        if not (chunk := await read_chunk(sys.stdin.fileno())):
            break
        text += chunk
    return text.decode(errors="replace").strip()


def _find(path: str | None, server: str) -> ServerConfig:
    if path is None and not is_url(server):
        raise ConfigError("name the config with -c FILE, or give the server's URL")
    if path is None:
        name = name_for(server)
        return load_config({"mcpServers": {name: {"url": literal(server)}}}).servers[name]
    servers = load_config(path).servers
    if server not in servers:
        raise ConfigError(f"{path} has no server {quoted(server)}.{suggestion(server, servers)}")
    return servers[server]
