"""`--only`: giving one host some of a config's servers, and not those of the other hosts."""

from collections.abc import Collection

import attrs

from mcpsup.config.model import Config
from mcpsup.text import quoted, suggestion


def selected(config: Config, names: Collection[str]) -> Config:
    """The config with only these servers, or with all if there are no names.

    An unknown name is no error, since a host's entry outlives the removal of one of its servers.
    """
    if not names:
        return config
    unknown = [
        f"--only: there is no server {quoted(name)}.{suggestion(name, config.servers)}"
        for name in names
        if name and name not in config.servers
    ]
    servers = {name: one for name, one in config.servers.items() if name in names}
    is_selection = len(servers) < len(config.servers)
    return attrs.evolve(
        config, servers=servers, is_selection=is_selection, warnings=(*config.warnings, *unknown)
    )
