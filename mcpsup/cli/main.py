"""The `mcpsup` command."""

import io
import sys

import click

from mcpsup.cli.check import check
from mcpsup.cli.demo import demo
from mcpsup.cli.importing import import_
from mcpsup.cli.login import login, logout
from mcpsup.cli.serve import serve, wrap
from mcpsup.cli.tools import call, tools
from mcpsup.version import __version__


@click.group(
    commands=[call, check, demo, import_, login, logout, serve, tools, wrap],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 success, 1 a server or call failed, 2 bad usage or config.",
)
@click.version_option(__version__)
def mcpsup() -> None:
    """Keep MCP servers running."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a server's text, in any locale
    mcpsup(prog_name="mcpsup")
