"""The `lock` command, which shows how servers differ from the lock file, and accepts that."""

import contextlib
from collections.abc import Container, Iterable, Sequence
from typing import Final

import click

from mcpsup.cli import instances
from mcpsup.cli.config_options import command_line, config_options, load
from mcpsup.cli.runner import FAILED, confirm, run, say
from mcpsup.config.model import Config
from mcpsup.errors import ConfigError, Error
from mcpsup.library.lock_survey import Survey, survey
from mcpsup.supervision.lock import review
from mcpsup.supervision.lock.changes import LockChange
from mcpsup.text import count, printable, quoted, suggestion

_COLOURS: Final = {"+": "green", "-": "red"}
_DECLINED: Final = "Nothing was accepted."
_KEEP_ADVICE: Final = "note: if a removed tool is listed only later, as after a login, use --keep."


@click.command()
@config_options
@click.option("--pid", type=int, help="Look at what this running mcpsup withholds instead.")
@click.option("-y", "--yes", is_flag=True, help="Accept without asking.")
@click.option("--check", is_flag=True, help="Only print the differences; exit 1 if there are any.")
@click.option(
    "--keep",
    metavar="TOOL",
    multiple=True,
    help="Keep this tool's pins even though a new process lacks it, as before a login.",
)
@click.argument(
    "servers", nargs=-1, metavar="[SERVER]...", shell_complete=instances.complete_server
)
def lock(
    path: str | None,
    dialect: str | None,
    pid: int | None,
    yes: bool,
    check: bool,
    keep: Sequence[str],
    servers: Sequence[str],
) -> None:
    """Pin the tools' definitions in a file beside the config.

    From then on, a new or changed tool is withheld until you accept it here.
    """
    _check_usage(pid, yes=yes, check=check, keep=keep)

    async def main() -> int:
        if pid is not None:
            return await _lock_running(pid, servers, yes=yes, check=check)
        config = load(path, dialect)
        _check_names(config, servers)
        for warning in config.warnings:
            say(f"warning: {warning}", err=True)
        say("Starting the servers…", err=True)
        found = await survey(config, servers)
        kept = _kept(found, keep)
        _show(_text(one, kept) for one in found.changes)
        _show_unseen(found)
        if not keep and any(_is_unlisted(one, config) for one in found.changes):
            say(_KEEP_ADVICE, err=True)
        if check or not (found.changes or found.missing):
            say(printable(_verdict(found, command_line("lock", path, dialect, *servers))))
            is_same = not (found.changes or found.missing)
        elif is_same := yes or await confirm(_question(len(found.changes))):
            await review.accept(found.changes, found.locks, found.missing, kept)
            for file in dict.fromkeys([*found.missing, *(one.file for one in found.changes)]):
                say(printable(f"Wrote {file}"))
        else:
            say(_DECLINED)
        if is_same and not check:
            await _tell_instances(path)
        return 0 if is_same and not found.failed else FAILED

    run(main)


def _check_usage(pid: int | None, *, yes: bool, check: bool, keep: Sequence[str]) -> None:
    if check and (yes or keep):
        raise click.UsageError("--check accepts nothing, so it takes no --yes or --keep.")
    if keep and pid is not None:
        raise click.UsageError("--keep is about what a new process lacks, so it takes no --pid.")


def _check_names(config: Config, servers: Iterable[str]) -> None:
    for name in servers:
        if name not in config.servers:
            raise ConfigError(
                f"there is no server {quoted(name)}.{suggestion(name, config.servers)}"
            )


def _kept(found: Survey, tools: Sequence[str]) -> set[LockChange]:
    """The changes of these tools. A mistyped name is an error, since the pin would be lost."""
    pinned = {one for lock in found.locks.by_server.values() for one in lock.accepted if one}
    for name in tools:
        if name not in pinned:
            raise ConfigError(
                f"--keep: no tool {quoted(name)} is pinned.{suggestion(name, pinned)}"
            )
    compared = found.locks.by_server  # and not a server that has left the config
    return {
        one for one in found.changes if one.tool in tools and one.before and one.server in compared
    }


def _is_unlisted(change: LockChange, config: Config) -> bool:
    return change.kind == "removed" and change.tool is not None and change.server in config.servers


def _text(change: LockChange, kept: Container[LockChange]) -> str:
    return str(change) + "\n  but what was pinned of it is kept" * (change in kept)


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


def _verdict(found: Survey, accept: str) -> str:
    if found.missing:
        return f"There is no {found.missing[0]}. To write it, run: {accept}"
    if found.changes:
        return f"{count(len(found.changes), 'difference')}. To accept, run: {accept}"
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
