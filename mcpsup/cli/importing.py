"""`import`."""

import click


@click.command("import")
def import_() -> None:
    """Copy the servers from other hosts' configs into mcpsup's."""
    raise click.UsageError("this command is not available yet")
