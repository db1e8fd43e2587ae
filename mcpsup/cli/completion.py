"""The `completion` command, which prints a shell's completion script."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and servers' names.

    Example: eval "$(mcpsup completion bash)"
    """
    writer = get_completion_class(shell)
    assert writer is not None
    script = writer(context.find_root().command, {}, "mcpsup", "_MCPSUP_COMPLETE").source()
    click.echo(script.encode())  # as text it would get CRLF on Windows, which no shell reads
