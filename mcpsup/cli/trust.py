"""`trust`."""

import sys

import click

from mcpsup.cli.running import FAILED, read_line, run, say
from mcpsup.config import trusting
from mcpsup.errors import ConfigError


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@click.argument("folder", default=".", type=click.Path(readable=False))
def trust(yes: bool, revoke: bool, folder: str) -> None:
    """Show a project's .mcp.json, and allow its servers to run."""

    async def main() -> int:
        path = trusting.locate(folder)
        if revoke:
            trusting.trust(path, revoke=True)
            say(f"{path} is not trusted.")
            return 0
        project = trusting.read_project_file(path)
        say(f"{path}:\n\n{project.text.rstrip()}\n")
        if not (yes or project.trusted):
            if not sys.stdin.isatty():
                raise ConfigError(
                    "there is no terminal to ask on. To trust it as it is, add --yes."
                )
            say("Its commands will run as you, and can read your variables. Trust it? [y/N]")
            if (await read_line()).lower() not in ("y", "yes"):
                say("It is not trusted.")
                return FAILED
        trusting.trust(project)
        say("It is trusted until it changes.")
        return 0

    run(main)
