"""The signals by which a user or a service manager tells mcpsup to stop or to reload."""

import sys

from mcpsup.platform.signal_numbers import name

if sys.platform == "win32":
    from mcpsup.platform.windows.signals import reload_requests, stop_requests
else:
    from mcpsup.platform.posix.signals import reload_requests, stop_requests

__all__ = ["name", "reload_requests", "stop_requests"]
