"""Which config a command is for."""

import os
from typing import Final

import attrs
import click

from mcpsup.cli.runner import options
from mcpsup.config.dialects.hosts import DIALECTS
from mcpsup.config.discovery import discover_config, user_file
from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.config.trust_store import PROJECT_FILE
from mcpsup.config.values import duration
from mcpsup.errors import ConfigError
from mcpsup.platform import spelling

path_option: Final = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The config. The default is your own mcp.json, overlaid by this folder's .mcp.json.",
)
dialect_option: Final = click.option(
    "--dialect",
    type=click.Choice(DIALECTS),
    metavar="HOST",
    help=f"Whose file it is, if its path does not tell: {', '.join(DIALECTS)}.",
)
config_options: Final = options(path_option, dialect_option)
only_option: Final = click.option(
    "--only", metavar="SERVER", multiple=True, help="Serve only this one. It can be repeated."
)
startup_wait_option: Final = click.option(
    "--startup-wait",
    type=duration,
    default="0",
    metavar="DURATION",
    help="Wait this long for slow servers, if that is longer than the config's startupWait.",
)


def waiting(config: Config, seconds: float) -> Config:
    """The config with its `startupWait` raised to `--startup-wait`."""
    return attrs.evolve(config, startup_wait=max(config.startup_wait, seconds))


def load(path: str | None, dialect: str | None = None) -> Config:
    if path is not None:
        return load_config(path, dialect=dialect)
    if dialect is not None:
        raise ConfigError("--dialect needs -c FILE")
    config = discover_config()
    if config.path is None and config.project_file is None:
        advice = "Name one with -c FILE, or run `mcpsup import` to adopt a host's."
        absence = f"there is no config: no {user_file()}, and no .mcp.json here. {advice}"
        raise ConfigError("\n".join(config.warnings) or absence)
    return config


def complete_configured(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Complete the names that are in the config, whatever is running."""
    try:
        names = load(context.params.get("path"), context.params.get("dialect")).servers
    except ConfigError:
        return []
    return [name for name in names if name.startswith(typed) and name.isprintable()]


def is_discoverable() -> bool:
    return os.path.lexists(user_file()) or os.path.lexists(PROJECT_FILE)


def command_line(command: str, path: str | None, dialect: str | None, *words: str) -> str:
    """A command for the user to run next, on the same config."""
    flags = [*(["-c", path] if path else []), *(["--dialect", dialect] if dialect else [])]
    return spelling.join(["mcpsup", command, *flags, *words])
