"""Which sockets listen on a TCP port of this machine, and which processes hold them."""

import sys

from mcpsup.platform.listeners import Holder, Listener, Survey

if sys.platform == "win32":
    from mcpsup.platform.windows.ports import (
        addresses_of_session,
        all_listeners,
        is_being_killed,
        sees_all_accounts,
        survey,
        visible_listeners,
    )
else:
    from mcpsup.platform.posix.ports import (
        addresses_of_session,
        all_listeners,
        is_being_killed,
        sees_all_accounts,
        survey,
        visible_listeners,
    )

__all__ = [
    "Holder",
    "Listener",
    "Survey",
    "addresses_of_session",
    "all_listeners",
    "is_being_killed",
    "sees_all_accounts",
    "survey",
    "visible_listeners",
]
