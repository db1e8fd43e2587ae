"""The exceptions to the proxy in the system's own settings, which macOS and Windows have."""

import contextlib
import fnmatch
import ipaddress
import re
import sys


def exempts(host: str) -> bool:
    if sys.platform == "darwin":
        # urllib's own check may look the host up in DNS, which would block the event loop.
        from _scproxy import _get_proxy_settings  # type: ignore[import-not-found, unused-ignore]

        settings = _get_proxy_settings()
        if settings.get("exclude_simple") and not re.search("[.:]", host):
            return True
        return any(_covers(one.strip(), host) for one in settings.get("exceptions", ()) if one)
    import urllib.request

    return bool(urllib.request.proxy_bypass(host))


def _covers(exception: str, host: str) -> bool:
    """An exception is a pattern such as `*.local`, or a network such as `169.254/16` or `10.1`."""
    if short := re.fullmatch(r"([0-9]+(?:\.[0-9]+){0,3})(?:/([0-9]+))?", exception):
        parts = short[1].split(".")
        exception = ".".join([*parts, "0", "0", "0"][:4]) + f"/{short[2] or 8 * len(parts)}"
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(exception, strict=False)
    return fnmatch.fnmatchcase(host.rstrip("."), exception.lower())
