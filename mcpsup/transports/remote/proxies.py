"""Which URLs go through which proxy. httpx reads the environment only for its own pool."""

import ipaddress
import urllib.request


def proxy_routes(configured: str) -> dict[str, str | None]:
    """The proxy for each of httpx's URL patterns, or None for those that are reached directly."""
    if configured:
        return {"all://": configured}
    settings = urllib.request.getproxies()
    exempt = [entry.strip() for entry in settings.get("no", "").split(",")]
    if "*" in exempt:
        return {}
    routes: dict[str, str | None] = {
        f"{scheme}://": proxy if "://" in proxy else f"http://{proxy}"
        for scheme in ("http", "https", "all")
        if (proxy := settings.get(scheme))
    }
    return routes | {_pattern(entry): None for entry in exempt if entry}


def _pattern(entry: str) -> str:
    """An entry of NO_PROXY. A domain includes its subdomains; with a leading dot, only those."""
    if "://" in entry:
        return entry
    try:
        address = ipaddress.ip_address(entry.partition("/")[0])
    except ValueError:
        return f"all://{entry}" if entry.lower() == "localhost" else f"all://*{entry}"
    return f"all://[{entry}]" if address.version == 6 else f"all://{entry}"
