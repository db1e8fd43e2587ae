"""The signals by which a user or a service manager tells mcpsup to stop or to reload."""

from mcpsup.platform.posix.signals import name, reload_requests, stop_requests

__all__ = ["name", "reload_requests", "stop_requests"]
