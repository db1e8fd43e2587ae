"""The `mcpsup` command."""

import importlib
import io
import sys
from typing import Final

import click

from mcpsup.cli.start_up import collect_only_young
from mcpsup.version import __version__

# Each module is imported only for its own commands, so that a sidecar starts quickly and small.
_MODULES: Final = {
    "serve": "serve wrap",
    "connect": "connect daemon",
    "check": "check",
    "tools": "tools call",
    "status": "status top",
    "control": "logs start stop restart reload shutdown",
    "trace": "trace",
    "ui": "ui",
    "importing": "import",
    "trust": "trust",
    "login": "login logout",
    "chaos": "chaos",
    "replay": "replay",
    "demo": "demo",
    "completion": "completion",
}
_COMMANDS: Final = {name: module for module, names in _MODULES.items() for name in names.split()}


class _Group(click.Group):
    """A click group that imports a command's module only when the command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        members = vars(importlib.import_module(f"mcpsup.cli.{_COMMANDS[cmd_name]}")).values()
        return next(
            one for one in members if isinstance(one, click.Command) and one.name == cmd_name
        )


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 success, 1 a server or call failed, 2 bad usage or config.",
)
@click.version_option(__version__)
def mcpsup() -> None:
    """Keep MCP servers running."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a server's text, in any locale
    collect_only_young()  # while modules are imported, until `run` begins the command
    mcpsup(prog_name="mcpsup")
