"""The `mcpsup` command."""

import importlib
import io
import sys
from typing import Final

import click

from mcpsup.cli.start_up import collect_only_young
from mcpsup.version import __version__

# The sections of `--help`, and in each the commands by module. A module is imported only for its
# own commands, so that a sidecar starts quickly and small.
_SECTIONS: Final = {
    "Set up servers": {
        "add": "add remove",
        "importing": "import",
        "check": "check",
        "lock": "lock",
        "trust": "trust",
        "login": "login logout",
        "secret": "secret",
    },
    "Serve them to a host": {"serve": "serve wrap", "connect": "connect daemon"},
    "Use their tools": {"tools": "tools call"},
    "Watch a running mcpsup": {
        "status": "status top",
        "control": "logs",
        "trace": "trace",
        "ui": "ui",
    },
    "Control it": {"control": "start stop restart reload shutdown"},
    "Test": {"chaos": "chaos", "replay": "replay", "demo": "demo"},
    "Shell": {"completion": "completion"},
}
_COMMANDS: Final = {
    name: module
    for section in _SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}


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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, _COMMANDS))
        for title, section in _SECTIONS.items():
            rows = [
                (name.ljust(widest), command.get_short_help_str(formatter.width - widest - 6))
                for name in " ".join(section.values()).split()
                if (command := self.get_command(ctx, name)) and not command.hidden
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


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
    # On Windows click would expand globs and variables, also in a server's arguments and in JSON.
    mcpsup(prog_name="mcpsup", windows_expand_args=False)
