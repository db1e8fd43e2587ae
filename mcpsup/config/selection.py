"""`--only`: giving one host some of a config's servers, and not those of the other hosts."""

from collections.abc import Collection

import attrs

from mcpsup.config.model import Config
from mcpsup.config.trust_store import PROJECT_FILE
from mcpsup.text import quoted, suggestion


def named_servers(config: Config, names: Collection[str]) -> frozenset[str]:
    """The name ".mcp.json" stands for the servers of the project's file."""
    project = config.project_file.path if config.project_file and PROJECT_FILE in names else None
    theirs = (
        name
        for name, one in config.servers.items()
        if project and (one.untrusted or one.file == project)
    )
    return frozenset([*names, *theirs])


def selected(config: Config, names: Collection[str]) -> Config:
    """The config with only these servers, or with all if there are no names.

    An unknown name is no error, since a host's entry outlives the removal of one of its servers.
    """
    if not names:
        return config
    unknown = [
        f"--only: there is no server {quoted(name)}.{suggestion(name, config.servers)}"
        for name in names
        if name not in config.servers and name not in ("", PROJECT_FILE)
    ]
    wanted = named_servers(config, names)
    servers = {name: one for name, one in config.servers.items() if name in wanted}
    is_selection = len(servers) < len(config.servers)
    return attrs.evolve(
        config, servers=servers, is_selection=is_selection, warnings=(*config.warnings, *unknown)
    )
