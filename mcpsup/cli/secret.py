"""The `secret` command, which stores a value in the system keyring or deletes it."""

import json
import sys
from collections.abc import Sequence
from typing import Final, Literal

import click
import trio

from mcpsup.cli.config_options import config_options, load
from mcpsup.cli.runner import run, say
from mcpsup.config import secret_sources
from mcpsup.config.discovery import discover_config
from mcpsup.config.model import KeyringEntry
from mcpsup.errors import ConfigError, Error
from mcpsup.platform.guardian import open_guardian
from mcpsup.text import quoted, seconds
from mcpsup.transports.base import LaunchFailed
from mcpsup.transports.secrets import command, sources, system_keyring

_PATIENCE: Final = 60  # for someone to answer the keyring's dialog


@click.command(context_settings={"ignore_unknown_options": True})  # or an error would repeat one
@config_options
@click.argument("words", nargs=-1, metavar="(set | delete) NAME")
def secret(path: str | None, dialect: str | None, words: Sequence[str]) -> None:
    """Store a secret in the system keyring, or delete it.

    The value is read from a hidden prompt, or from stdin.

    \b
    Examples:
      mcpsup secret set github
      gh auth token | mcpsup secret set github
    """
    if len(words) != 2 or words[0] not in ("set", "delete") or words[1].startswith("-"):
        raise click.UsageError('give "set" or "delete", and a name. The value is asked for.')
    name = words[1]
    action: Literal["set", "delete"] = "set" if words[0] == "set" else "delete"
    try:
        entry, is_defined = _entry_of(name, path, dialect)
        value = _read_value(name) if action == "set" else ""
    except ConfigError as error:
        raise click.UsageError(str(error)) from None

    async def main() -> int:
        found = await _ask(action, entry, value)
        if action == "delete":
            say(f"{name}: {'not in' if found is None else 'deleted from'} the keyring")
            return 0
        say(f"{name}: stored in the keyring")
        if is_defined:
            say("A server that is running gets it with: mcpsup restart SERVER", err=True)
        else:
            definition = f'"secrets": {json.dumps({name: {"keyring": name}})}'
            say(f"To use it as ${{secret:{name}}}, add to your config: {definition}", err=True)
        return 0

    run(main)


def _entry_of(name: str, path: str | None, dialect: str | None) -> tuple[KeyringEntry, bool]:
    """Where the config has it, or else where `{"keyring": NAME}` will; and which of the two."""
    try:
        secret_sources.check_name(name)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    config = load(path, dialect) if path or dialect else discover_config()
    if (defined := config.secrets.get(name)) is None:
        return KeyringEntry(secret_sources.OWN_SERVICE, name), False
    if defined.keyring is None:
        raise ConfigError(defined.problem or f"{quoted(name)} comes from a command, not a keyring")
    return defined.keyring, True


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        data = click.prompt(f"Value of {name}", hide_input=True, err=True).encode(errors="replace")
    else:
        data = sys.stdin.buffer.read(command.MAX_OUTPUT + 1)
    try:
        return sources.as_text(data)
    except ValueError as error:
        raise ConfigError(f"the input has {error}, so the keyring was not changed") from None


async def _ask(action: Literal["set", "delete"], entry: KeyringEntry, value: str) -> str | None:
    async with open_guardian() as guardian:
        with trio.move_on_after(_PATIENCE):
            try:
                return await system_keyring.ask(guardian, action, entry, value)
            except LaunchFailed as error:
                raise Error(f"{error.failure.cause}. {error.failure.remedy}") from None
    raise Error(f"the keyring gave no answer within {seconds(_PATIENCE)}. {system_keyring.STUCK}")
