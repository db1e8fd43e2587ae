"""Making what runs agree with a changed config, and touching nothing else."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

import attrs

from mcpsup.catalog.names import Naming
from mcpsup.catalog.patterns import matches
from mcpsup.config.files import user_path
from mcpsup.config.load import load_entry
from mcpsup.config.model import Config, ServerConfig
from mcpsup.config.trust_store import PROJECT_FILE
from mcpsup.observe.events import ConfigReloaded
from mcpsup.observe.states import COMING_UP, OFF, TAKES_CALLS, State
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.transports.base import Failure

_SETTLED: Final = frozenset(State) - COMING_UP - {State.STOPPING}


def placed(config: ServerConfig, folder: Path) -> ServerConfig:
    """With its `cwd` absolute, so that another project folder is another launch."""
    if not config.command:
        return config
    return attrs.evolve(config, cwd=str(folder / user_path(config.cwd)))


def apply(
    dispatcher: Dispatcher,
    old: Config,
    new: Config,
    extra: Mapping[str, ServerConfig],
    folder: Path,
    *,
    has_moved: bool,
) -> tuple[ConfigReloaded, list[Actor]]:
    """The `extra` servers, added at run time, stay. Also returns the actors that have work to do.

    A broken entry leaves its server running, unless a rule of it is in doubt, or its project was
    left or is not trusted.
    """
    _apply_top_level(dispatcher, old, new)
    actors, touched = dispatcher.actors, []
    wanted = {**new.servers, **{name: _under_defaults(one, new) for name, one in extra.items()}}
    removed = [name for name in old.servers if name in actors and name not in wanted]
    for name in removed:
        touched += dispatcher.remove(name, "all")
    added, relaunched, updated, problems = list[str](), list[str](), [], []
    for name, server in wanted.items():
        server = placed(server, folder)
        problems += [server.problem.message] if server.problem else []
        if name not in actors:
            added.append(name)
            touched.append(dispatcher.add(server))
            continue
        before = actors[name].config
        may_stay = not has_moved and not _has_lost_trust(before, new)
        if may_stay and server.problem and not server.problem.confines and not before.problem:
            server = _with_filters_of(server, before)
        elif may_stay and (obstacle := _obstacle(dispatcher, actors[name], server)):
            problems.append(f"{name}: left as it was, since {obstacle.cause}")
            server = _with_filters_of(server, before)
        if server == before:
            continue
        if server.launch == before.launch:
            updated.append(name)
        else:
            kind = removed if server.is_off else added if before.is_off else relaunched
            kind.append(name)
            touched.append(actors[name])
        dispatcher.reconfigure(server)
    dispatcher.reorder(list(wanted))
    for warning in new.warnings:
        if warning not in old.warnings:
            dispatcher.warn(None, warning)
    report = ConfigReloaded(
        added=tuple(added),
        removed=tuple(removed),
        relaunched=tuple(relaunched),
        updated=tuple(updated),
        problems=tuple(problems),
    )
    dispatcher.emit(report)
    return report, touched


def is_done(dispatcher: Dispatcher, actor: Actor) -> bool:
    if actor.retired:
        return not dispatcher.is_running(actor)
    return actor.state in (OFF if actor.config.is_off else _SETTLED)


def _under_defaults(added: ServerConfig, config: Config) -> ServerConfig:
    """A server that was added at run time stays as it is, but for the rules of the new defaults."""
    plain, _ = load_entry(config, added.name, {"command": "any"}, expand=False)
    if plain.problem and plain.problem.confines:
        return plain
    own_allow = added.allow_tools is not None
    return _with_filters_of(attrs.evolve(plain, allow_tools=None) if own_allow else plain, added)


def _with_filters_of(new: ServerConfig, old: ServerConfig) -> ServerConfig:
    """`old`, but with no tool that either of the two forbids."""
    mine, theirs = old.allow_tools, new.allow_tools
    allowed = theirs if mine is None else mine
    if mine is not None and theirs is not None:
        in_both = (one for one in mine + theirs if matches(mine, one) and matches(theirs, one))
        allowed = tuple(dict.fromkeys(in_both))
    denied = tuple(dict.fromkeys(old.deny_tools + new.deny_tools))
    return attrs.evolve(old, allow_tools=allowed, deny_tools=denied)


def _has_lost_trust(server: ServerConfig, config: Config) -> bool:
    is_projects = (
        config.project_dir is not None and server.file == config.project_dir / PROJECT_FILE
    )
    return is_projects and not (config.project_file and config.project_file.trusted)


def _obstacle(dispatcher: Dispatcher, actor: Actor, new: ServerConfig) -> Failure | None:
    works = (
        actor.known is not None and actor.state in TAKES_CALLS and new.launch != actor.config.launch
    )
    return dispatcher.launcher.obstacle(new) if works and not (new.is_off or new.problem) else None


def _apply_top_level(dispatcher: Dispatcher, old: Config, new: Config) -> None:
    if (naming := Naming(new.name_template, new.max_name_length)) != dispatcher.catalog.naming:
        dispatcher.rename(naming)
    if new.resource_cache != old.resource_cache:
        dispatcher.cache.config = new.resource_cache
        for server in dispatcher.actors:
            dispatcher.cache.forget(server)
    dispatcher.saves_catalogs = new.saved_catalog
