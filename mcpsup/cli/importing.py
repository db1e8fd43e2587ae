"""`import`."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from mcpsup.adoption import gathering, installing
from mcpsup.adoption.editing import replace_file
from mcpsup.adoption.gathering import Source
from mcpsup.cli.configs import dialect_option
from mcpsup.cli.running import BAD_USAGE, FAILED, confirm, json_option, run, say, say_json
from mcpsup.config.dialects.hosts import HOSTS
from mcpsup.config.discovery import user_file
from mcpsup.config.files import user_path
from mcpsup.errors import ConfigError, Error
from mcpsup.protocol.codec import Json
from mcpsup.text import count, printable


@click.command("import")
@click.option("-o", "--output", metavar="FILE", help="The config to add to.  [default: your own]")
@dialect_option
@click.option("--install", is_flag=True, help="Then point each host at mcpsup, keeping a backup.")
@click.option("--shared", is_flag=True, help="Install `connect`, so that hosts share servers.")
@click.option("--undo", is_flag=True, help="Reverse --install.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before changing a host's file.")
@json_option
@click.argument("sources", nargs=-1, metavar="[HOST | FILE]...", type=click.Path(readable=False))
def import_(
    output: str | None,
    dialect: str | None,
    install: bool,
    shared: bool,
    undo: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    sources: Sequence[str],
) -> None:
    """Copy the servers from hosts' configs into mcpsup's: from those named, or else from all."""
    if (undo and install) or (shared and not install):
        raise click.UsageError("--shared needs --install, and --undo excludes it")

    async def main() -> int:
        try:
            return _undo(sources, dry_run, as_json) if undo else await adopt()
        except OSError as error:
            raise Error(str(error)) from None

    async def adopt() -> int:
        target = user_path(output).absolute() if output else user_file()
        found, status = _read(sources, dialect, target)
        merged = gathering.merge(found, target)
        if not dry_run:
            replace_file(target, merged)
        reports = [_report(source, quietly=as_json) for source in found]
        say(f"{'Would write' if dry_run else 'Wrote'} {target}", err=as_json)
        for source, report in zip(found, reports, strict=True):
            if install and source.movable:
                change = installing.plan(source, target, "connect" if shared else "serve")
                _show(change, err=as_json)
                if not dry_run and not await _install(change, report, yes, as_json):
                    status = FAILED
        _remind_of_codex(target, err=as_json)
        if as_json:
            say_json({"output": str(target), "sources": reports})
        return status

    run(main)


async def _install(change: installing.Change, report: Json, yes: bool, as_json: bool) -> bool:
    if is_agreed := yes or await confirm("Make this change?"):
        report["backup"] = str(installing.install(change))
        say(f"Done. The backup is {report['backup']}", err=as_json)
    return is_agreed


def _paths(sources: Sequence[str]) -> list[Path]:
    paths = []
    for source in sources:
        if source not in HOSTS:
            paths.append(user_path(source).absolute())
        elif found := list(gathering.find(in_project=False, host=source)):
            paths += found
        else:
            raise ConfigError(f"no file of {HOSTS[source].title} was found. Give its path.")
    return paths


def _read(sources: Sequence[str], dialect: str | None, target: Path) -> tuple[list[Source], int]:
    """One broken file does not keep the others from being imported."""
    paths, found, status = _paths(sources) or list(gathering.find(in_project=False)), [], 0
    for path in [] if sources else gathering.find(in_project=True):
        if path not in paths:  # it may be a stranger's, and would then run in every folder
            say(f"{path} belongs to this project, so it is imported only if named.", err=True)
    for path in paths:
        try:
            if os.path.realpath(path) == os.path.realpath(target):
                raise ConfigError(f"{path} is also the file to write. Name another with -o.")
            found.append(gathering.read_source(path, dialect, target))
        except ConfigError as error:
            say(f"mcpsup: {error}", err=True)
            status = BAD_USAGE
    found = [source for source in found if source.entries or source.notes]
    if not found:
        hint = ". To install in another way, --undo first." if installing.installed() else ""
        raise (ConfigError if status else Error)(f"no servers were found to import{hint}")
    return found, status


def _report(source: Source, *, quietly: bool) -> Json:
    if not quietly:
        say(f"{source.host.title}: {count(len(source.names), 'server')} from {source.path}")
        for old, new in source.names.items():
            say(printable(f"  {old}" if old == new else f"  {old}, as {new}"))
        for note in source.notes:
            say(f"  note: {printable(note)}")
    return {
        "path": str(source.path),
        "host": source.host.name,
        "servers": source.names,
        "notes": source.notes,
    }


def _show(change: installing.Change, *, err: bool) -> None:
    say(f"\n{change.diff()}", err=err)
    say("Its tools will be named SERVER__TOOL, so its per-tool permissions need renewing.", err=err)


def _remind_of_codex(config: Path, *, err: bool) -> None:
    if needed := printable(", ".join(installing.not_passed_by_codex(config))):
        say(f"note: add {needed} to the env_vars of mcpsup's entry in Codex", err=err)


def _undo(sources: Sequence[str], dry_run: bool, as_json: bool) -> int:
    recorded = installing.installed()
    named = set(map(os.path.realpath, _paths(sources)))
    if not (paths := [one for one in recorded if not named or os.path.realpath(one) in named]):
        raise Error("there is no install to undo")
    restored = []
    for path in paths:
        try:
            if not dry_run:
                installing.undo(path)
        except (Error, OSError) as error:
            say(f"mcpsup: {error}", err=True)
        else:
            restored.append(str(path))
            say(f"{'Would restore' if dry_run else 'Restored'} {path}", err=as_json)
    if as_json:
        say_json({"restored": restored})
    return 0 if len(restored) == len(paths) else FAILED
