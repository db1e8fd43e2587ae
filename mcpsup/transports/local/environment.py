"""Which of our environment variables a server gets."""

from collections.abc import Mapping
from typing import Final

from mcpsup.config.model import ServerConfig

# Every server gets a variable with this prefix and a random rest, by which its descendants can be
# found. Markers are passed on, so that an outer mcpsup can still find an inner one's servers.
MARKER_PREFIX: Final = "MCPSUP_TREE_"

# The configs of the mcpsups that we run inside of. It is how a loop is noticed.
INSIDE: Final = "MCPSUP_INSIDE"

# With these, a server could pose as any client. It gets them only by name.
_OUR_SECRETS: Final = ("MCPSUP_TOKEN", "MCPSUP_SECRET")

_GROUPS: Final = {
    "user": "PATH HOME USER LOGNAME SHELL",
    "folders": "XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_RUNTIME_DIR",
    "terminal": "TERM COLORTERM NO_COLOR",
    "locale": "LANG LANGUAGE TZ",
    "temp": "TMPDIR TEMP TMP",
    "display": "DISPLAY WAYLAND_DISPLAY XAUTHORITY",
    "proxy": "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY",
    "CA": "SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS "
    "GIT_SSL_CAINFO PIP_CERT NPM_CONFIG_CAFILE UV_NATIVE_TLS UV_SYSTEM_CERTS",
    "package index": "PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST UV_INDEX UV_INDEX_URL "
    "UV_DEFAULT_INDEX UV_EXTRA_INDEX_URL NPM_CONFIG_REGISTRY COREPACK_NPM_REGISTRY GOPROXY",
}
_PASSED: Final = frozenset(" ".join(_GROUPS.values()).split())


def passes_by_default(name: str) -> bool:
    return name.upper() in _PASSED or name.startswith(("LC_", MARKER_PREFIX, INSIDE))


def named(config: ServerConfig) -> tuple[str, ...]:
    """The variables that it inherits by name."""
    return config.inherit_env if isinstance(config.inherit_env, tuple) else ()


def for_server(config: ServerConfig, ours: Mapping[str, str]) -> dict[str, str]:
    wanted = config.inherit_env or ()
    if wanted is True:
        wanted = tuple(name for name in ours if name not in _OUR_SECRETS)
    inherited = {
        name: value for name, value in ours.items() if passes_by_default(name) or name in wanted
    }
    return inherited | dict(config.env)
