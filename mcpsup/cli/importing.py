"""The `import` command, which moves servers from hosts' configs into mcpsup's."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import click

from mcpsup.cli.config_options import dialect_option
from mcpsup.cli.runner import BAD_USAGE, FAILED, confirm, json_option, run, say, say_json
from mcpsup.config.dialects.hosts import HOSTS
from mcpsup.config.discovery import user_file
from mcpsup.config.files import user_path
from mcpsup.errors import ConfigError, Error
from mcpsup.importer import host_habits, installation, merge
from mcpsup.importer.file_edit import replace_file
from mcpsup.importer.installed_entries import Client, clients_of
from mcpsup.importer.merge import Source
from mcpsup.importer.rules import find_rules
from mcpsup.importer.server_access import Placement, place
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
            if undo:
                return _undo(sources, dry_run, as_json)
            target = user_path(output).absolute() if output else user_file()
            found, status = _read(sources, dialect, target)
            mode = ("connect" if shared else "serve") if install else None
            return await _Import(found, target, mode, dry_run, yes, as_json).run() or status
        except OSError as error:
            raise Error(str(error)) from None

    run(main)


@attrs.frozen
class _Import:
    """One import: it shows each change, asks for it, and makes it."""

    sources: list[Source]
    target: Path
    mode: str | None  # the command to install, if any
    dry_run: bool
    yes: bool
    as_json: bool

    async def run(self) -> int:
        files = [*merge.find(in_project=False), *merge.find(in_project=True)]
        files += [*installation.installed(), *(source.path for source in self.sources)]
        clients = list(clients_of(self.target, files))
        merged = merge.merge(self.sources, self.target, clients)
        await self._narrow([one for one in clients if not one.only])
        if not self.dry_run:
            replace_file(self.target, merged)
        self._say(f"{'Would write' if self.dry_run else 'Wrote'} {self.target}")
        status, reports = 0, []
        for source in self.sources:
            placement = self._place(source) if self.mode else None
            notes = list(self._notes(source, placement))
            reports.append(report := _report(source, notes, quietly=self.as_json))
            if self.mode and placement and (placement.moved or placement.wrapped):
                variables = self._variables(source, placement)
                change = installation.plan(source, placement, self.target, self.mode, variables)
                if backup := await self._make(change, is_agreed=self.yes):
                    report["backup"] = str(backup)
                elif not self.dry_run:
                    status = FAILED
        if needed := printable(", ".join(installation.not_passed_by_codex(self.target))):
            self._say(f"note: add {needed} to the env_vars of mcpsup's entry in Codex")
        if self.as_json:
            say_json({"output": str(self.target), "sources": reports})
        return status

    async def _narrow(self, clients: list[Client]) -> None:
        """Before the config grows, limit the entries that get all of it to what they have now."""
        had = merge.servers_in(self.target)
        if all(name in had for source in self.sources for name in source.names.values()):
            return
        ours = set(map(os.path.realpath, installation.installed()))
        for client in clients:
            self._say(f"Without this change, {client.path} would get the new servers too.")
            # An entry that the user wrote may be meant to get them all, so that one is asked about.
            is_agreed = self.yes or os.path.realpath(client.path) in ours
            if await self._make(installation.plan_narrowing(client, had), is_agreed=is_agreed):
                self._say("If that host is running, restart it now.")

    def _place(self, source: Source) -> Placement:
        clients = clients_of(self.target, [source.path])
        earlier = [one for one in clients if one.place == source.place]
        return place(source, find_rules(source.path, source.host, source.place), earlier)

    def _notes(self, source: Source, placement: Placement | None) -> Iterator[str]:
        host = source.host
        yield from source.notes
        served = placement.moved if placement else list(source.entries)
        written = {name: source.written[name] for name in served}
        entries = {name: source.entries[name] for name in served}
        yield from host_habits.notes_on_variables(host, entries)
        if placement is None:
            yield from host_habits.notes_on_copying(host, written)
            yield from host_habits.notes(host, entries, source.names)
            return
        yield from placement.notes()
        yield from host_habits.notes_on_moving(host, written, is_shared=self.mode == "connect")
        entries |= {name: source.entries[name] for name in placement.wrapped}
        urls = {name: source.movable[name].url for name in placement.wrapped}
        yield from host_habits.notes(host, entries, source.names | urls)

    def _variables(self, source: Source, placement: Placement) -> list[str]:
        if self.mode == "connect":  # any host may start the daemon, which runs all the servers
            return [name for one in self.sources for name in one.variables(one.movable)]
        return source.variables(placement.moved)

    async def _make(self, change: installation.Change, *, is_agreed: bool) -> Path | None:
        """Returns the backup, if the change was made."""
        self._say(f"\n{change.diff()}")
        if self.dry_run or not (is_agreed or await confirm("Make this change?")):
            return None
        backup = installation.install(change)
        self._say(f"Done. The backup is {backup}")
        return backup

    def _say(self, text: str) -> None:
        say(text, err=self.as_json)


def _paths(sources: Sequence[str]) -> list[Path]:
    paths = []
    for source in sources:
        if source not in HOSTS:
            paths.append(user_path(source).absolute())
        elif found := list(merge.find(in_project=False, host=source)):
            paths += found
        else:
            raise ConfigError(f"no file of {HOSTS[source].title} was found. Give its path.")
    return paths


def _read(sources: Sequence[str], dialect: str | None, target: Path) -> tuple[list[Source], int]:
    """One broken file does not keep the others from being imported."""
    paths, found, status = _paths(sources) or list(merge.find(in_project=False)), [], 0
    for path in [] if sources else merge.find(in_project=True):
        if path not in paths:  # it may be a stranger's, and would then run in every folder
            say(f"{path} belongs to this project, so it is imported only if named.", err=True)
    for path in {os.path.realpath(one): one for one in paths}.values():
        try:
            if os.path.realpath(path) == os.path.realpath(target):
                raise ConfigError(f"{path} is also the file to write. Name another with -o.")
            found += merge.read_sources(path, dialect, target, is_named=bool(sources))
        except ConfigError as error:
            say(f"mcpsup: {error}", err=True)
            status = BAD_USAGE
    found = [source for source in found if source.entries or source.notes]
    if not found:
        hint = ". To install in another way, --undo first." if installation.installed() else ""
        raise (ConfigError if status else Error)(f"no servers were found to import{hint}")
    return found, status


def _report(source: Source, notes: list[str], *, quietly: bool) -> Json:
    if not quietly:
        part = f", for {source.place[1]}" if source.place[:1] == ("projects",) else ""
        say(f"{source.host.title}: {count(len(source.names), 'server')} from {source.path}{part}")
        for old, new in source.names.items():
            say(printable(f"  {old}" if old == new else f"  {old}, as {new}"))
        for note in notes:
            say(f"  note: {printable(note)}")
    return {
        "path": str(source.path),
        "host": source.host.name,
        "servers": source.names,
        "notes": notes,
    }


def _undo(sources: Sequence[str], dry_run: bool, as_json: bool) -> int:
    recorded = installation.installed()
    named = set(map(os.path.realpath, _paths(sources)))
    if not (paths := [one for one in recorded if not named or os.path.realpath(one) in named]):
        raise Error("there is no install to undo")
    restored = []
    for path in paths:
        try:
            for name in [] if dry_run else installation.undo(path):
                note = f"{name} in {path} keeps its --only, or it would get the imported servers"
                say(f"note: {printable(note)}", err=True)
        except (Error, OSError) as error:
            say(f"mcpsup: {error}", err=True)
        else:
            restored.append(str(path))
            say(f"{'Would restore' if dry_run else 'Restored'} {path}", err=as_json)
    if as_json:
        say_json({"restored": restored})
    return 0 if len(restored) == len(paths) else FAILED
