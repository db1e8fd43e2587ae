"""A server that is described on the command line, as for `wrap`, `check` and `add`."""

import contextlib
import json
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, Final

import attrs
import click

from mcpsup.addresses import is_url, name_for
from mcpsup.cli.runner import options
from mcpsup.config import keys
from mcpsup.config.load import load_config
from mcpsup.config.model import Config
from mcpsup.config.values import fold
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json

_TOP_LEVEL: Final = ("startupwait", "roots", "auditlog", "resourcecache", "savedcatalog")
_DASHES_ADVICE: Final = "Put -- before the server's command, and mcpsup's options before that."

set_option: Final = click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="A per-server setting, such as timeout=30s or restart.policy=never.",
)
server_options: Final = options(
    click.option("-e", "--env", metavar="KEY=VALUE", multiple=True, help="A variable for it."),
    click.option(
        "-H", "--header", "headers", metavar='"NAME: VALUE"', multiple=True, help="For a URL."
    ),
    click.option(
        "-t",
        "--transport",
        type=click.Choice(["stdio", "http", "sse", "ws"]),
        help="Rarely needed, since mcpsup finds it out.",
    ),
    set_option,
)


class ServerCommand(click.Command):
    """A command that gets the words after `--` as `command`, apart from its own arguments.

    Without `--`, `context.meta["words"]` tells in which order things were typed.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["words"] = list(args)
        try:
            rest = super().parse_args(ctx, args[:at])
        except click.NoSuchOption as error:
            if at < len(args):
                raise
            raise click.UsageError(f"{error.format_message()} {_DASHES_ADVICE}", ctx) from None
        ctx.params["command"] = args[at + 1 :]
        return rest


def require_last(command: Sequence[str]) -> None:
    """Without `--`, an option after the program may be the server's own, as in `python -c`."""
    words = click.get_current_context().meta["words"]
    if not is_url(command[0]) and words[-len(command) :] != list(command):
        raise click.UsageError(f"it is not clear whose options these are. {_DASHES_ADVICE}")


class TypedServer:
    """A command or a URL, with its options. No error repeats a value, which may be a secret."""

    def __init__(
        self,
        command: Sequence[str],
        settings: Sequence[str] = (),
        *,
        env: Sequence[str] = (),
        headers: Sequence[str] = (),
        transport: str | None = None,
        watch: Sequence[str] = (),
    ) -> None:
        is_remote = is_url(command[0])
        if is_remote and command[1:]:
            raise click.UsageError("a URL takes no arguments. Put options before it.")
        if not is_remote and (headers or transport not in (None, "stdio")):
            raise click.UsageError("--header and this --transport need a URL, such as https://…")
        if is_remote and (env or transport == "stdio"):
            raise click.UsageError("--env and stdio need a command. A URL takes --header.")
        self._command, self._settings, self._watch = command, settings, watch
        self._env, self._headers, self._transport = env, headers, transport

    @property
    def own_name(self) -> str:
        """What it is called when it has no config."""
        first = self._command[0]
        return name_for(first) if is_url(first) else PurePath(first).name or "server"

    def written(self, *, expand: bool = False) -> tuple[Json, Json]:
        """Its entry, and the top-level settings.

        The shell has expanded the command already, so that is taken as it is, unless `expand`.
        """
        first, *rest = self._command if expand else map(literal, self._command)
        entry: Json = {"type": self._transport} if self._transport else {}
        entry |= {"url": first} if is_url(first) else {"command": first, "args": rest}
        top: Json = {}
        for setting in self._settings:
            key, value = _pair(setting, "=", "--set takes KEY=VALUE, such as --set timeout=30s")
            path = _path(key)
            _put(top if fold(path[0]) in _TOP_LEVEL else entry, path, _parse(path, value))
        for variable in self._env:
            key, value = _pair(variable, "=", "--env takes KEY=VALUE, such as -e DEBUG=1")
            _put(entry, ["env", key], value)
        for header in self._headers:
            key, value = _pair(header, ":", '--header takes "NAME: VALUE", in quotes')
            _put(entry, ["headers", key.strip()], value.strip())
        if self._watch:
            earlier = entry.get("watch", [])
            earlier = earlier if isinstance(earlier, list) else [earlier]
            entry["watch"] = [*earlier, *map(literal, self._watch)]
        return entry, top

    def alone(self) -> Config:
        """A config of only this server, which gets our whole environment."""
        (entry, top), name = self.written(), self.own_name
        top |= {"mcpServers": {name: entry}, "defaults": {"inheritEnv": True}}
        # Its names are its own here, so there is no length to keep to.
        config = load_config({**top, "maxNameLength": 10_000})
        if problem := config.servers[name].problem:
            raise ConfigError("\n".join([problem.message, *config.warnings]))
        if "startupwait" not in map(fold, top):  # the host has no other server to go on with
            return attrs.evolve(config, startup_wait=config.servers[name].connect_timeout)
        return config


def _pair(text: str, separator: str, usage: str) -> tuple[str, str]:
    key, found, value = text.partition(separator)
    if not (key and found):
        raise ConfigError(usage)
    return key, value


def _path(key: str) -> list[str]:
    """A variable's name may hold a dot. Only `toolOverrides` goes deeper than two levels."""
    return key.split(".", 3 if fold(key).startswith("tooloverrides.") else 1)


def _put(table: Json, path: Sequence[str], value: Any) -> None:
    for outer in path[:-1]:
        if not isinstance(table := table.setdefault(outer, {}), dict):
            raise ConfigError(f"--set gives {outer} both as a whole and in parts")
    table[path[-1]] = value


def _parse(path: Sequence[str], text: str) -> Any:
    """A setting's value, with the type that one would give it in a file."""
    if path[1:] and fold(path[0]) in ("env", "headers", "auth"):
        return text
    if path[3:]:
        return _argument(text)
    is_nested = text.startswith(("[", "{"))
    if not (is_nested or re.fullmatch(r"true|false|0|[1-9][0-9]{0,14}", text)):
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        if path[1:]:  # such as the pattern [Ee]rror
            return text
        raise ConfigError('--set: a list must be JSON, such as \'["read_*", "search"]\'') from None
    return value if is_nested or _takes(path, value) else text


def _argument(text: str) -> Any:
    """A fixed argument is JSON if it can be. A number that would be respelt, as 1.10, is text."""
    try:
        value = json.loads(text)
        is_exact = json.dumps(value, allow_nan=False) == text
    except (ValueError, RecursionError):
        return text
    return value if is_exact or isinstance(value, str | list | dict) else text


def _takes(path: Sequence[str], value: int) -> bool:
    """Whether the key takes this number or boolean as such, and not as text."""
    if path[2:]:
        return fold(path[2]) not in ("name", "description")
    known: tuple[keys.Key, ...] = (*keys.SERVER, *keys.TOP)
    if path[1:]:
        nested = (
            table for field, (table, _) in keys.NESTED.items() if fold(field) == fold(path[0])
        )
        known = next(nested, ())
    for member in keys.members({path[-1]: value}, (), known, lambda *_: None):
        with contextlib.suppress(ValueError):
            return not isinstance(member.key.read(value), str)
    return False
