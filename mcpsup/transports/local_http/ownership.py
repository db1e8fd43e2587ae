"""Deciding whether a listening socket is a server's own, and naming its owner if it is not."""

from typing import Final, Literal

from mcpsup.platform.ports import Listener, Survey
from mcpsup.text import printable
from mcpsup.transports.local.containers import RUNTIMES

# What holds a container's published port, or is the parent of a container on the host's network.
# These are the starts of names, since Linux cuts a name at 15 characters.
_ENGINE_PARTS: Final = (
    *("docker-proxy", "dockerd", "com.docker.", "vpnkit", "containerd-shim", "conmon"),
    *("rootlesskit", "rootlessport", "slirp4netns", "pasta", "gvproxy", "limactl", "OrbStack"),
    "wslrelay",
)

Owner = Literal["server", "detached", "engine", "stranger"]


def owner_of(listener: Listener, survey: Survey) -> Owner:
    """An engine counts only for a server that runs its client, and only as root or as our user."""
    holders = survey.holders[listener]
    if any(one.in_group for one in holders):
        return "server"
    if any(one.in_tree for one in holders):
        return "detached"
    if not survey.names.isdisjoint(RUNTIMES) and listener.is_ours_or_roots:
        names = [name for one in holders for name in (one.name, *one.ancestors)]
        is_hidden_daemon = not holders and listener.uid == 0
        if is_hidden_daemon or any(name.startswith(_ENGINE_PARTS) for name in names):
            return "engine"
    return "server" if not holders and listener.uid in survey.hidden_uids else "stranger"


def describe(listener: Listener, survey: Survey) -> str:
    """Without the holder's arguments, which may be secret."""
    for holder in survey.holders[listener]:
        return f"process {holder.pid} ({printable(holder.name)})"
    return f"a process of user {listener.uid}"
