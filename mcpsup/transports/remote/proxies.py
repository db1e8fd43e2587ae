"""Which proxy a URL is reached through, for HTTP and WebSocket alike."""

import ipaddress
import re

from mcpsup.addresses import is_loopback, origin
from mcpsup.platform import system_proxy


def proxy_for(url: str, configured: str) -> str:
    """The `configured` proxy, or else the environment's or the system's for this URL, if any."""
    import urllib.request  # slow to import, and seldom needed

    where = origin(url)
    if configured or where is None:
        return configured
    if not (settings := urllib.request.getproxies_environment()):
        settings = urllib.request.getproxies()  # the system's, without their exceptions
        if settings and (is_loopback(where[1]) or system_proxy.exempts(where[1])):
            return ""
    entries = settings.get("no", "").lower().replace(",", " ").split()
    if any(_exempts(entry, *where) for entry in entries):
        return ""
    proxy = settings.get(where[0]) or settings.get("all", "")
    return proxy if "://" in proxy or not proxy else f"http://{proxy}"


def _exempts(entry: str, scheme: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY covers an origin. One that cannot be read covers none."""
    only_scheme, _, entry = entry.rpartition("://")
    only_port = None
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", entry):
        entry, only_port = with_port[1], int(with_port[2])
    if only_scheme not in ("", "all", scheme) or only_port not in (None, port):
        return False
    try:
        network = ipaddress.ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
        return ipaddress.ip_address(host) in network
    except ValueError:
        pass
    # A domain includes its subdomains. With a leading dot, it stands for those alone.
    domain = entry.removeprefix("*").rstrip("./")
    suffix = domain if domain.startswith(".") else f".{domain}"
    return entry == "*" or host.rstrip(".") == domain or host.rstrip(".").endswith(suffix)
