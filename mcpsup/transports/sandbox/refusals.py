"""The servers that a sandbox cannot hold, which are therefore not started."""

import shutil
from pathlib import PurePath
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform import bubblewrap
from mcpsup.text import quoted
from mcpsup.transports.base import Failure, LaunchFailed
from mcpsup.transports.local.containers import RUNTIMES, container_command

_WITHOUT: Final = 'To run it unconfined, set "sandbox": false.'
# Each has another process run the server, or needs privileges that a sandbox does not give.
_DELEGATING: Final = (
    *RUNTIMES,
    *"kubectl ssh systemd-run machinectl flatpak flatpak-spawn snap distrobox toolbox".split(),
    *"sudo doas su run0 pkexec".split(),
)


def refused(reason: str, remedy: str) -> LaunchFailed:
    return LaunchFailed(Failure(cause=f"its sandbox cannot be enforced: {reason}", remedy=remedy))


def reason_ahead(config: ServerConfig) -> str | None:
    """Why it would be refused, as far as that can be told without trying."""
    try:
        check(config)
    except LaunchFailed as error:
        return error.failure.cause
    return None if shutil.which("bwrap") else "its sandbox needs bubblewrap, which is not installed"


def check(config: ServerConfig) -> None:
    """Raises LaunchFailed for what can be told from the entry and the kind of system."""
    if config.in_memory is not None or config.is_remote:
        raise refused("mcpsup does not start its process", _WITHOUT)
    if not bubblewrap.IS_SUPPORTED:
        raise refused("that needs Linux", _WITHOUT)
    container, program = container_command(config), PurePath(config.command).name
    if container or program in _DELEGATING:
        raise refused(
            f"{quoted(container.name if container else program)} would run the server outside it",
            f"Confine the server where it runs, as with a container's own options. {_WITHOUT}",
        )
    if config.url and config.sandbox and not config.sandbox.network:
        raise refused(
            'without a network, its "url" could not be reached',
            'Set "network": true in "sandbox", or run the server on stdio.',
        )
