"""Working out what must change so that the servers agree with a new config, and nothing else."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import attrs
from msgspec import Struct

from mcpsup.catalog.patterns import matches
from mcpsup.config.files import user_path
from mcpsup.config.load import load_entry
from mcpsup.config.model import Config, ServerConfig
from mcpsup.config.placeholders import with_secrets
from mcpsup.config.tool_overrides import with_arguments_of
from mcpsup.config.trust_store import PROJECT_FILE
from mcpsup.observe.events import ConfigReloaded
from mcpsup.transports.base import Failure


class Plan(Struct, frozen=True):
    remove: list[str]
    apply: list[ServerConfig]  # each is added, or replaces the one of its name
    order: list[str]
    report: ConfigReloaded


def placed(config: ServerConfig, folder: Path, top: Config, locks: Iterable[Path]) -> ServerConfig:
    """With its `cwd` absolute, so that another project folder is another launch."""
    if config.sandbox:
        from mcpsup.supervision import sandboxing

        config = attrs.evolve(config, sandbox=sandboxing.placed(config.sandbox, folder, top, locks))
    if not config.command:
        return config
    return attrs.evolve(config, cwd=str(folder / user_path(config.cwd)))


def plan(
    running: Mapping[str, ServerConfig],
    new: Config,
    extra: Mapping[str, ServerConfig],
    folder: Path,
    *,
    locks: Iterable[Path],
    has_moved: bool,
    obstacle: Callable[[ServerConfig], Failure | None],
) -> Plan:
    """The `extra` servers, added at run time, stay.

    A broken entry leaves its server running, unless a rule of it is in doubt, it has a new sandbox,
    or its project was left or is not trusted. So does one with an `obstacle`, which is sure not to
    start.
    """
    wanted = {**new.servers, **{name: _under_defaults(one, new) for name, one in extra.items()}}
    gone = [name for name in running if name not in wanted]
    removed, added, relaunched, updated = list(gone), list[str](), list[str](), list[str]()
    problems, apply = [], []
    for name, server in wanted.items():
        server = placed(server, folder, new, locks)
        problems += [server.problem.message] if server.problem else []
        if (before := running.get(name)) is None:
            added.append(name)
            apply.append(server)
            continue
        may_stay = not has_moved and not _has_lost_trust(before, new)
        may_stay = may_stay and not has_new_sandbox(before, server)
        is_new_launch = server.launch != before.launch and not (server.is_off or server.problem)
        if may_stay and server.problem and not server.problem.confines and not before.problem:
            server = _with_filters_of(server, before)
        elif may_stay and is_new_launch and (failure := obstacle(server)):
            problems.append(f"{name}: left as it was, since {failure.cause}")
            server = _with_filters_of(server, before)
        if server == before:
            continue
        apply.append(server)
        if server.launch == before.launch:
            updated.append(name)
        else:
            (removed if server.is_off else added if before.is_off else relaunched).append(name)
    report = ConfigReloaded(
        added=tuple(added),
        removed=tuple(removed),
        relaunched=tuple(relaunched),
        updated=tuple(updated),
        problems=tuple(problems),
    )
    return Plan(gone, apply, list(wanted), report)


def has_new_sandbox(old: ServerConfig, new: ServerConfig) -> bool:
    """If so, the old process must not stand in for a new one that fails."""
    return bool(new.sandbox and not (old.sandbox and old.sandbox.rules == new.sandbox.rules))


def _under_defaults(added: ServerConfig, config: Config) -> ServerConfig:
    """A server that was added at run time stays as it is, but for the rules of the new defaults."""
    plain, _ = load_entry(config, added.name, {"command": "any"}, expand=False)
    if plain.problem and plain.problem.confines:
        return plain
    if plain.sandbox and (added.sandbox.is_default if added.sandbox else added.sandbox is None):
        there, _ = load_entry(
            config, added.name, {"command": "any", "cwd": added.cwd}, expand=False
        )
        added = attrs.evolve(added, sandbox=there.sandbox)
    rules = attrs.evolve(
        plain,
        allow_tools=plain.allow_tools if added.allow_tools is None else None,
        tool_overrides=with_arguments_of(added.tool_overrides, plain.tool_overrides),
    )
    return _with_filters_of(rules, added)


def _with_filters_of(new: ServerConfig, old: ServerConfig) -> ServerConfig:
    """`old`, but with no tool that either of the two forbids, and the arguments that they fix."""
    mine, theirs = old.allow_tools, new.allow_tools
    allowed = theirs if mine is None else mine
    if mine is not None and theirs is not None:
        in_both = (one for one in mine + theirs if matches(mine, one) and matches(theirs, one))
        allowed = tuple(dict.fromkeys(in_both))
    denied = tuple(dict.fromkeys(old.deny_tools + new.deny_tools))
    overrides = with_arguments_of(new.tool_overrides, old.tool_overrides)
    merged = attrs.evolve(old, allow_tools=allowed, deny_tools=denied, tool_overrides=overrides)
    return with_secrets(merged, (*old.secrets, *new.secrets))


def _has_lost_trust(server: ServerConfig, config: Config) -> bool:
    is_projects = (
        config.project_dir is not None and server.file == config.project_dir / PROJECT_FILE
    )
    return is_projects and not (config.project_file and config.project_file.trusted)
