"""Starting a daemon, handing it a client's pipes, and ending the servers of one that is frozen."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.daemons import (
        detach,
        end_servers,
        guarded,
        hand_over,
        is_guarded,
        release,
        start,
        take_over,
        tell,
    )
else:
    from mcpsup.platform.posix.daemons import (
        detach,
        end_servers,
        guarded,
        hand_over,
        is_guarded,
        release,
        start,
        take_over,
        tell,
    )

__all__ = [
    "detach",
    "end_servers",
    "guarded",
    "hand_over",
    "is_guarded",
    "release",
    "start",
    "take_over",
    "tell",
]
