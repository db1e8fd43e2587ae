"""The `login` and `logout` commands, for remote servers with OAuth."""

import contextlib

import click
import trio

from mcpsup.addresses import is_url, name_for
from mcpsup.cli.config_options import config_options, load
from mcpsup.cli.instances import complete_server
from mcpsup.cli.runner import read_line, run, say
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError, NotFound
from mcpsup.library import logins
from mcpsup.text import printable, quoted, suggestion


@click.command()
@config_options
@click.option("--no-browser", is_flag=True, help="Only print the address to visit.")
@click.argument("server", shell_complete=complete_server)
def login(path: str | None, dialect: str | None, no_browser: bool, server: str) -> None:
    """Log in to a remote server. A running mcpsup picks the login up by itself."""

    async def visit(url: str) -> str | None:
        say(f"Visit this address to log in:\n\n{url}\n", err=True)
        say("If the browser is on another machine, paste the address that it ends at:", err=True)
        async with trio.open_nursery() as nursery:
            if not no_browser:
                nursery.start_soon(logins.open_browser, url)
            pasted = await read_line(blank=False)
            if pasted:
                nursery.cancel_scope.cancel()
        return pasted

    async def main() -> int:
        config = _find(path, dialect, server)
        await logins.login(config, visit)
        say(f"{printable(config.name)}: logged in")
        return 0

    run(main)


@click.command()
@config_options
@click.argument("server", shell_complete=complete_server)
def logout(path: str | None, dialect: str | None, server: str) -> None:
    """Forget a remote server's tokens, and revoke them where that is offered.

    SERVER is a name or a URL. It need not be in the config any more.
    """

    async def main() -> int:
        was_logged_in = await _log_out(path, dialect, server)
        name = printable(name_for(server) if is_url(server) else server)
        say(f"{name}: {'logged out' if was_logged_in else 'was not logged in'}")
        return 0

    run(main)


async def _log_out(path: str | None, dialect: str | None, server: str) -> bool:
    """Log out. The config is needed only to revoke, so it may be broken if a login is stored."""
    if is_url(server):
        with contextlib.suppress(NotFound):
            return await logins.logout(server)
        return False
    try:
        entry = _find(path, dialect, server)
    except ConfigError as error:
        try:
            return await logins.logout(server)
        except NotFound as absence:
            raise ConfigError(f"{absence}\n{error}") from None
    return await logins.logout(entry)


def _find(path: str | None, dialect: str | None, server: str) -> ServerConfig:
    if path is None and is_url(server):
        name = name_for(server)
        return load_config({"mcpServers": {name: {"url": literal(server)}}}).servers[name]
    servers = load(path, dialect).servers
    if server not in servers:
        advice = suggestion(server, servers)
        raise ConfigError(f"{path or 'the config'} has no server {quoted(server)}.{advice}")
    return servers[server]
