"""The `trust` command, which approves a project's config."""

import click

from mcpsup.cli.runner import FAILED, confirm, run, say
from mcpsup.config import exposed_files, trust_store


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@click.argument("folder", default=".", type=click.Path(readable=False))
def trust(yes: bool, revoke: bool, folder: str) -> None:
    """Show a project's .mcp.json, and allow its servers to run."""

    async def main() -> int:
        path = trust_store.locate(folder)
        if revoke:
            trust_store.trust(path, revoke=True)
            say(f"{path} is not trusted.")
            return 0
        if path.name != trust_store.PROJECT_FILE and exposed_files.is_in_doubt(path):
            say(f"A sandboxed server may have changed {path}.")  # not shown: it may hold secrets
            if not (yes or await confirm("Have you read it, and is all of it yours?")):
                say("It is not trusted.")
                return FAILED
            exposed_files.accept(path)
            say("It is trusted.")
            return 0
        project = trust_store.read_project_file(path)
        say(f"{path}:\n\n{project.text.rstrip()}\n")
        question = "Its commands will run as you, with your variables, files and secrets. Trust it?"
        if not (yes or project.trusted or await confirm(question)):
            say("It is not trusted.")
            return FAILED
        trust_store.trust(project)
        exposed_files.accept(path)
        say("It is trusted until it changes.")
        return 0

    run(main)
