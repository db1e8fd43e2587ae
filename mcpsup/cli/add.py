"""The `add` and `remove` commands, which edit one server's entry in a config."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import attrs
import click

from mcpsup.addresses import is_url
from mcpsup.cli.check import check_with_progress, print_report
from mcpsup.cli.config_options import command_line, complete_configured, dialect_option
from mcpsup.cli.runner import options, run, say
from mcpsup.cli.typed_server import ServerCommand, TypedServer, require_last, server_options
from mcpsup.config import trust_store
from mcpsup.config.discovery import user_file
from mcpsup.config.files import user_path
from mcpsup.config.load import load_documents
from mcpsup.config.model import Config, ServerConfig
from mcpsup.config.variables import names_in, secrets_in
from mcpsup.errors import ConfigError, Error
from mcpsup.importer import installation, merge, new_entry
from mcpsup.importer.config_file import ConfigFile, editing
from mcpsup.importer.installed_entries import clients_of
from mcpsup.library.server_check import Report
from mcpsup.observe.states import State
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json, as_object
from mcpsup.supervision.lock.locks import Locks, beside
from mcpsup.text import printable, quoted, suggestion
from mcpsup.transports.redaction import is_secret_name

_file_options: Final = options(
    click.option(
        "-c",
        "--config",
        "path",
        type=click.Path(readable=False),
        metavar="FILE",
        help="The config to edit.",
    ),
    click.option(
        "-s",
        "--scope",
        type=click.Choice(["user", "project"]),
        help="In place of -c: your own mcp.json, or this folder's .mcp.json.",
    ),
    dialect_option,
)


@click.command(cls=ServerCommand)
@_file_options
@server_options
@click.option("--expand", is_flag=True, help="Keep ${VAR} in the command or URL as a reference.")
@click.option("--no-check", is_flag=True, help="Save it without trying it.")
@click.argument("words", nargs=-1, metavar="NAME (-- COMMAND... | URL)")
def add(
    path: str | None,
    scope: str | None,
    dialect: str | None,
    expand: bool,
    no_check: bool,
    words: Sequence[str],
    command: Sequence[str],
    **given: Any,
) -> None:
    """Try a server, and add it to a config.

    That is your own mcp.json, unless you give -c or --scope. The rest of the file stays as it is.

    \b
    Examples:
      mcpsup add time -- uvx mcp-server-time
      mcpsup add docs https://mcp.example/mcp -H 'Authorization: Bearer ${TOKEN}'
    """
    name, command = _name_and_command(words, command)
    typed = TypedServer(command, **given)

    async def main() -> int:
        entry, top = typed.written(expand=expand)
        if top:
            raise ConfigError(f"--set: {quoted(next(iter(top)))} is not a setting of one server")
        file = ConfigFile.read(_chosen(path, scope, dialect), dialect)
        addition = _Addition(name, new_entry.in_usual_spelling(name, entry), scope == "project")
        config = addition.plan(file).config
        file.require_writable()
        if not expand and any((*names_in(list(command)), *secrets_in(list(command)))):
            _note("${…} in a command or URL is taken as it is. For a reference, give --expand.")
        server = config.servers[name]
        report = None if no_check or server.disabled else await _try(config, server, file.path)
        async with editing(file.path, dialect) as file:
            plan = addition.plan(file)
            if report and plan.config.servers[name] != server:
                raise Error(f"the defaults changed while {quoted(name)} was tried. Try again.")
            is_untrusted = addition.is_untrusted(file)
            file.save(plan.file)
        say(f"Added {printable(name)} to {file.path}")
        if is_untrusted:
            _note("that file is not trusted, so none of it runs yet. To look at it: mcpsup trust")
        if report and report.status.state is State.NEEDS_AUTH:
            _note(f"it needs a login. Run: {command_line('login', path, dialect, name)}")
        if _is_locked(plan.config, server, is_projects=addition.is_projects):
            accept = command_line("lock", path, dialect, name)
            _note(f"the lock file withholds its new tools until you accept them. Run: {accept}")
        for note in _notes(name, plan, is_discovered=path is None):
            _note(note)
        return 0

    run(main)


@click.command()
@_file_options
@click.argument("name", shell_complete=complete_configured)
def remove(path: str | None, scope: str | None, dialect: str | None, name: str) -> None:
    """Remove a server from a config.

    Without -c or --scope, that is whichever has it: your own mcp.json or this folder's .mcp.json.
    """

    async def main() -> int:
        where = scope or (_scope_of(name) if path is None else None)
        async with editing(_chosen(path, where, dialect), dialect) as file:
            file.save(file.without_server(name))
        say(f"Removed {printable(name)} from {file.path}")
        if os.path.lexists(beside(file.path)):
            _note(f"to drop it from the lock file too, run: {command_line('lock', path, dialect)}")
        return 0

    run(main)


def _name_and_command(words: Sequence[str], command: Sequence[str]) -> tuple[str, Sequence[str]]:
    """No error repeats a word, since a misplaced one may be a secret."""
    if not words or not (command or words[1:]):
        raise click.UsageError("give a name, and then a URL or -- and a command")
    if command and words[1:]:
        raise click.UsageError("only the name goes before --. Repeat -e for each variable.")
    name = words[0]
    if not name or name != name.strip() or not name.isprintable() or "=" in name or is_url(name):
        raise click.UsageError("the first argument must be the server's name, such as github")
    if not command:
        require_last(command := words[1:])
    return name, command


def _chosen(path: str | None, scope: str | None, dialect: str | None) -> Path:
    if path is not None and scope is not None:
        raise ConfigError("give either -c or --scope")
    if path is not None:
        return user_path(path).absolute()
    if dialect is not None:
        raise ConfigError("--dialect needs -c FILE")
    return _discovered()[scope or "user"]


def _discovered() -> dict[str, Path]:
    return {"user": user_file(), "project": trust_store.locate(".")}


def _scope_of(name: str) -> str:
    """Which of the two discovered files has this server."""
    names, errors = {}, []
    for scope, path in _discovered().items():
        try:
            names[scope] = list(ConfigFile.read(path).places)
        except ConfigError as error:  # a stranger's broken file must not get in the way
            errors.append(str(error))
    scopes = [scope for scope in names if name in names[scope]]
    files = [str(path) for path in _discovered().values()]
    if len(scopes) > 1:
        advice = "Choose with --scope user or --scope project."
        raise ConfigError(f"{quoted(name)} is in both {' and '.join(files)}. {advice}")
    if not scopes:
        advice = suggestion(name, [one for listed in names.values() for one in listed])
        absence = f"there is no server {quoted(name)} in {' or '.join(files)}.{advice}"
        raise ConfigError("\n".join([absence, *errors]))
    return scopes[0]


@attrs.frozen
class _Plan:
    """What an addition comes to."""

    entry: Json  # with mcpsup's keys
    file: ConfigFile  # to be saved
    config: Config  # of only the new server, as it will be read from there


@attrs.frozen
class _Addition:
    """A server to add. It is planned twice, since the file may change while it is tried."""

    name: str
    entry: Json
    is_projects: bool  # for a discovered .mcp.json, which needs trust and has the user's defaults

    def is_untrusted(self, file: ConfigFile) -> bool:
        return self.is_projects and not file.trusted_as()

    def plan(self, file: ConfigFile) -> _Plan:
        # A stranger's defaults could make the trial run their code, so they are left out of it.
        source = attrs.evolve(file, data=None) if self.is_untrusted(file) else file
        before, entry = self._load(source), self.entry  # which raises for a broken file
        if not file.belongs_here:
            has_cwd = any(one.values.get("cwd") for one in before.defaults)
            entry = new_entry.anchored(entry, has_default_cwd=has_cwd)
        written = new_entry.in_dialect(entry, file.host) if file.host else entry
        result = file.with_server(self.name, written)
        config = self._load(result if source is file else source.with_server(self.name, written))
        server = config.servers.get(self.name)
        if server is None or self.name not in result.places:
            raise ConfigError(
                f"{quoted(self.name)} would not count as a server of {file.path}. An entry "
                "cannot run mcpsup on its own config, or have the name of a setting."
            )
        if problem := server.problem:
            # Its line is one of a text that may never be saved.
            message = re.sub(rf"^({re.escape(str(file.path))}):\d+", r"\1", problem.message)
            if problem.invalid:
                raise ConfigError(f"{message}\nNothing was saved.")
            server = attrs.evolve(server, problem=attrs.evolve(problem, message=message))
        return _Plan(entry, result, attrs.evolve(config, servers={self.name: server}))

    def _load(self, file: ConfigFile) -> Config:
        below = [ConfigFile.read(user_file()).document] if self.is_projects else []
        is_discovered = self.is_projects or file.path == user_file()
        return load_documents(
            [*below, file.document], None, dialect=file.dialect, discovered=is_discovered
        )


async def _try(config: Config, server: ServerConfig, path: Path) -> Report:
    """Raises unless the server starts, or lacks only a login."""
    unlocked = attrs.evolve(config, path=None)  # or a lock file would hide what it offers
    report = (await check_with_progress(unlocked))[server.name]
    has_key = server.auth is None and any(map(is_secret_name, server.headers))  # which was refused
    if report.status.state is State.NEEDS_AUTH and not has_key:
        return report
    if report.status.state is State.NEEDS_AUTH and (failure := report.status.last_failure):
        failure = attrs.evolve(failure, remedy="Check the key in its header.")
        report = attrs.evolve(report, status=attrs.evolve(report.status, last_failure=failure))
    print_report(server.name, report)
    say()
    if not report.ok:
        advice = "To save it all the same, give --no-check."
        raise Error(f"{quoted(server.name)} did not start, so {path} was not changed. {advice}")
    return report


def _is_locked(config: Config, server: ServerConfig, *, is_projects: bool) -> bool:
    locks = Locks(True, False, lambda _: None)
    locks.read(attrs.evolve(config, project_dir=Path.cwd()) if is_projects else config)
    return locks.assign(server)


def _notes(name: str, plan: _Plan, *, is_discovered: bool) -> Iterator[str]:
    """Whatever may keep the saved entry from doing what the user expects."""
    file, server = plan.file, plan.config.servers[name]
    if server.disabled:
        yield "it is disabled, so it was not tried."
    if server.problem:
        yield server.problem.message
    if (
        file.host
        and file.host.owns(file.path)
        and (keys := new_entry.unknown_to(file.host, plan.entry))
    ):
        yield f"{', '.join(keys)}: mcpsup reads this, but {file.host.title} itself may not."
    values = as_object(plan.entry.get("env")) | as_object(plan.entry.get("headers"))
    secrets = [key for key, one in values.items() if is_secret_name(key) and "${" not in str(one)]
    if secrets and file.belongs_here:
        yield f"the file now holds {', '.join(secrets)}. Before you commit it, put ${{VAR}} there."
    for other in _discovered().values() if is_discovered else ():
        with contextlib.suppress(ConfigError):
            if other != file.path and name in ConfigFile.read(other).places:
                yield f"{other} has this name too. In this folder, a trusted .mcp.json wins."
    hosts = [*merge.find(in_project=False), *merge.find(in_project=True), *installation.installed()]
    for client in clients_of(file.path, filter(os.path.isfile, hosts)):
        if client.only and name not in client.only:
            entry = f"{quoted(client.name)} in {client.path}"
            yield f"to give it to that host, add --only {spelling.quote(name)} to {entry}."


def _note(text: str) -> None:
    say(f"note: {printable(text)}", err=True)
