"""Whether a client may share a daemon: only if it would have started the same servers itself."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Final

import attrs

from mcpsup.config.dialects.hosts import recognise
from mcpsup.config.files import read_document, user_path
from mcpsup.config.model import Config, Secret, ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.platform import programs, spelling
from mcpsup.platform.variables import normal_name
from mcpsup.transports.local import environment

# These differ from window to window, and mean nothing to a server that does not ask for them.
_VOLATILE: Final = ("TERM", "COLORTERM", "NO_COLOR", "_", "SHLVL", "PWD", "OLDPWD")
_OURS: Final = (environment.MARKER_PREFIX, environment.INSIDE)
# The variables by which mcpsup itself reaches a remote server.
_NETWORK: Final = re.compile(r"(?i).*_proxy|SSL_CERT_.*")
# The variables that choose a keyring.
_KEYRING: Final = re.compile(
    r"DBUS_SESSION_BUS_ADDRESS|HOME|XDG_\w+_(HOME|DIR)|(PYTHON_)?KEYRING_.*"
)
# Launchers and servers run these without naming them in their command line.
_COMMON_PROGRAMS: Final = (
    *("node", "npm", "npx", "bun", "deno", "python", "python3", "uv", "uvx", "java", "dotnet"),
    *("go", "cargo", "ruby", "sh", "bash", "git", "gh", "docker", "podman", "kubectl"),
)
_PROGRAM_NAME: Final = re.compile(r"(?<![\w./+=-])\w[\w.+-]{0,63}(?![\w./+=-])")
_MAX_NAMES: Final = 200  # for each server, since an argument may be a whole script


@attrs.frozen
class Origin:
    """Where a `connect` or the daemon was started: with which variables, and in which folder."""

    environment: Mapping[str, str]
    folder: str


@attrs.frozen
class Dependencies:
    """What a daemon's servers take from the place where it was started."""

    servers: Mapping[str, ServerConfig] = attrs.Factory(dict)
    variables: frozenset[str] = frozenset()  # that the config refers to
    reads_folder: bool = False  # the config itself would be another in another folder

    def updated(self, config: Config) -> "Dependencies":
        """After a reading of the config. A broken entry goes on as it was, so that still counts."""
        servers = {
            name: self.servers.get(name, one) if one.problem else one
            for name, one in config.servers.items()
            if not one.is_off
        }
        has_relative_root = any(
            not (spelling.is_rooted(one) or re.match(r"~|[\w+.-]+://", one))
            for one in config.roots or ()
        )
        reads_folder = self.reads_folder or has_relative_root or _is_a_hosts_file(config)
        return Dependencies(servers, self.variables | config.variables, reads_folder)

    def agree(self, one: Origin, other: Origin, only: Collection[str] | None = None) -> bool:
        """Whether the servers, or those in `only`, would be the same in both."""
        names = {*one.environment, *other.environment}
        # Some hosts pass a variable that is unset as an empty one.
        differing = {
            name
            for name in names
            if one.environment.get(name, "") != other.environment.get(name, "")
            and not name.startswith(_OURS)
        }
        if not differing.isdisjoint(map(normal_name, self.variables)):
            return False
        if self.reads_folder and one.folder != other.folder:
            return False
        if any(name.startswith("OTEL_") for name in differing) and _either_exports(one, other):
            return False
        used = (server for name, server in self.servers.items() if only is None or name in only)
        return all(_is_same(server, one, other, differing) for server in used)


def _either_exports(*origins: Origin) -> bool:
    """A daemon sends all its spans one way, and one host's must not reach another's collector."""
    from mcpsup.control.otel import variables

    return any(variables.is_wanted(one.environment) for one in origins) and variables.has_sdk()


def _is_a_hosts_file(config: Config) -> bool:
    """Such a file may name the current project, or have a part for it."""
    if config.dialect is not None or config.path is None:
        return config.dialect != "native"
    try:
        return recognise(read_document(config.path)) is not None
    except ConfigError:
        return True


def _is_same(server: ServerConfig, one: Origin, other: Origin, differing: set[str]) -> bool:
    if server.problem:  # as broken for one client as for the other
        return True
    if server.url and any(map(_NETWORK.fullmatch, differing)):
        return False
    if not all(_is_same_secret(secret, one, other, differing) for secret in server.secrets):
        return False
    if not server.command:
        return True
    if _folder(server, one) != _folder(server, other):
        return False
    if server.sandbox and "HOME" in differing:  # its paths may begin with ~
        return False
    differing = differing.difference(map(normal_name, server.env))
    if not differing.isdisjoint(map(normal_name, environment.named(server))):
        return False
    rest = differing - {"PATH", *_VOLATILE}
    if any(server.inherit_env is True or environment.passes_by_default(name) for name in rest):
        return False
    return "PATH" not in differing or all(
        _find(name, server, one) == _find(name, server, other) for name in _programs(server, one)
    )


def _is_same_secret(secret: Secret, one: Origin, other: Origin, differing: set[str]) -> bool:
    """A command gets every variable, and any of them may choose the account."""
    if not secret.command:
        return not any(map(_KEYRING.fullmatch, differing))
    program, args = secret.command[0], secret.command[1:]
    run = ServerConfig(name="", command=program, args=args, cwd=secret.folder, inherit_env=True)
    return _is_same(run, one, other, differing)


def _folder(server: ServerConfig, origin: Origin) -> Path:
    return Path(origin.folder, user_path(server.cwd))


def _programs(server: ServerConfig, origin: Origin) -> Iterator[str]:
    """The names that a server may look up on PATH, as far as its command line tells."""
    yield from (server.command, *_COMMON_PROGRAMS)
    words = " ".join([_interpreter_line(_find(server.command, server, origin)), *server.args])
    yield from list(dict.fromkeys(_PROGRAM_NAME.findall(words)))[:_MAX_NAMES]


def _interpreter_line(program: Path | None) -> str:
    try:
        with (program or Path(os.devnull)).open("rb") as file:
            line = file.readline(256)
    except OSError:
        return ""
    return os.fsdecode(line) if line.startswith(b"#!") else ""


def _find(name: str, server: ServerConfig, origin: Origin) -> Path | None:
    """The program of that name. A link to it counts as another, as a virtualenv's python is."""
    found = programs.find(name, _folder(server, origin), origin.environment)
    return Path(os.path.realpath(Path(found).parent), Path(found).name) if found else None
