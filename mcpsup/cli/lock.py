"""The `lock` command, which shows how servers differ from the lock file, and accepts that."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Final

import click

from mcpsup.cli import instances
from mcpsup.cli.config_options import config_options, load
from mcpsup.cli.runner import FAILED, confirm, run, say
from mcpsup.config.model import Config
from mcpsup.errors import ConfigError, Error
from mcpsup.library.lock_survey import Survey, survey
from mcpsup.supervision.lock import review
from mcpsup.text import count, printable, quoted, suggestion

_COLOURS: Final = {"+": "green", "-": "red"}
_DECLINED: Final = "Nothing was accepted."


@click.command()
@config_options
@click.option("--pid", type=int, help="Look at what this running mcpsup withholds instead.")
@click.option("-y", "--yes", is_flag=True, help="Accept without asking.")
@click.option("--check", is_flag=True, help="Only print the differences; exit 1 if there are any.")
@click.argument(
    "servers", nargs=-1, metavar="[SERVER]...", shell_complete=instances.complete_server
)
def lock(
    path: str | None,
    dialect: str | None,
    pid: int | None,
    yes: bool,
    check: bool,
    servers: Sequence[str],
) -> None:
    """Pin the tools' definitions in a file beside the config.

    From then on, a new or changed tool is withheld until you accept it here.
    """
    if yes and check:
        raise click.UsageError("--check accepts nothing, so it takes no --yes.")

    async def main() -> int:
        if pid is not None:
            return await _lock_running(pid, servers, yes=yes, check=check)
        config = load(path, dialect)
        _check_names(config, servers)
        for warning in config.warnings:
            say(f"warning: {warning}", err=True)
        say("Starting the servers…", err=True)
        found = await survey(config, servers)
        _show(map(str, found.changes))
        _show_unseen(found)
        if check or not (found.changes or found.missing):
            say(_verdict(found))
            is_same = not (found.changes or found.missing)
        elif is_same := yes or await confirm(_question(len(found.changes))):
            await review.accept(found.changes, found.locks, found.missing)
            for file in dict.fromkeys([*found.missing, *(one.file for one in found.changes)]):
                say(printable(f"Wrote {file}"))
        else:
            say(_DECLINED)
        if is_same and not check:
            await _tell_instances(path)
        return 0 if is_same and not found.failed else FAILED

    run(main)


def _check_names(config: Config, servers: Iterable[str]) -> None:
    for name in servers:
        if name not in config.servers:
            raise ConfigError(
                f"there is no server {quoted(name)}.{suggestion(name, config.servers)}"
            )


def _show(differences: Iterable[str]) -> None:
    for text in differences:
        heading, *lines = text.split("\n")
        coloured = (click.style(line, fg=_COLOURS.get(line[0])) for line in lines)
        click.echo("\n".join([click.style(heading, bold=True), *coloured, ""]))


def _show_unseen(found: Survey) -> None:
    for name, why in found.failed.items():
        say(f"{printable(name)}: not compared, and its pins stay as they are: {why}", err=True)
    for name in found.off:
        say(f"{printable(name)}: not compared, since it is disabled or not trusted.", err=True)


def _verdict(found: Survey) -> str:
    if found.missing:
        return printable(f"There is no {found.missing[0]}. To write it, run: mcpsup lock")
    if found.changes:
        return f"{count(len(found.changes), 'difference')}. To accept, run: mcpsup lock"
    return "No differences" + " among the servers that started" * bool(found.failed) + "."


def _question(changes: int) -> str:
    return f"Accept {count(changes, 'difference')}?" if changes else "Write an empty lock file?"


async def _tell_instances(path: str | None) -> None:
    """Have them take on the file now. Their servers may say other things than new processes do."""
    for instance in await instances.candidates(path, None, or_any=False):
        with contextlib.suppress(Error):
            await instance.about()
            if changes := (await instance.ask("review", server=None))["changes"]:
                names = ", ".join(map(quoted, dict.fromkeys(one["server"] for one in changes)))
                say(
                    f"note: the running mcpsup withholds definitions of {names} that a new process "
                    "does not have. If it runs an older release, restart that server. "
                    f"Otherwise run: mcpsup lock --pid {instance.pid}",
                    err=True,
                )


async def _lock_running(pid: int, servers: Sequence[str], *, yes: bool, check: bool) -> int:
    instance = await instances.require(None, pid)
    names: list[str | None] = [*dict.fromkeys(servers)] or [None]
    reviews = [await instance.ask("review", server=one) for one in names]
    if not reviews[0]["is_locked"]:
        raise ConfigError("that mcpsup has no lock file. To write one, leave out --pid.")
    changes = [change for one in reviews for change in one["changes"]]
    _show(one["text"] for one in changes)
    if check or not changes:
        say(f"{count(len(changes), 'difference')}." if changes else "Nothing is withheld.")
        return FAILED if changes else 0
    if not (yes or await confirm(_question(len(changes)))):
        say(_DECLINED)
        return FAILED
    await instance.ask("accept", server=None, ids=[one["id"] for one in changes])
    for file in dict.fromkeys(one["file"] for one in changes):
        say(printable(f"Wrote {file}"))
    return 0
