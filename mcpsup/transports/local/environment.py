"""Which of our environment variables a server gets."""

from collections.abc import Mapping
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform import variables
from mcpsup.transports.local.containers import container_command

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
    "release age": "UV_EXCLUDE_NEWER NPM_CONFIG_BEFORE NPM_CONFIG_MIN_RELEASE_AGE",
    # For every server, since a script or a library may be what starts the container.
    "container engine": "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS "
    "DOCKER_TLS_VERIFY DOCKER_API_VERSION DOCKER_DEFAULT_PLATFORM CONTAINER_HOST "
    "CONTAINER_CONNECTION CONTAINER_SSHKEY CONTAINERS_CONF CONTAINERS_REGISTRIES_CONF "
    "CONTAINERS_STORAGE_CONF REGISTRY_AUTH_FILE CONTAINERD_ADDRESS CONTAINERD_NAMESPACE",
}
# A container runtime needs these for an ssh:// engine and for its credential helper. They give
# access to the user's keys, so no other command gets them. They do not enter the container.
_FOR_RUNTIMES: Final = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS")
_PASSED: Final = frozenset(" ".join(_GROUPS.values()).split()) | variables.OF_THE_SYSTEM


def passes_by_default(name: str) -> bool:
    return name.upper() in _PASSED or name.startswith(("LC_", MARKER_PREFIX, INSIDE))


def named(config: ServerConfig) -> tuple[str, ...]:
    """The variables that it inherits by name: in `inheritEnv`, or as `docker run -e NAME`."""
    listed = config.inherit_env if isinstance(config.inherit_env, tuple) else ()
    container = container_command(config)
    passed_on = container.variables if container else ()
    return (*listed, *(name for name in passed_on if name not in config.env))


def for_server(config: ServerConfig, ours: Mapping[str, str]) -> dict[str, str]:
    wanted = {*named(config), *(_FOR_RUNTIMES if container_command(config) else ())}
    if config.inherit_env is True:
        wanted.update(name for name in ours if name not in _OUR_SECRETS)
    wanted = set(map(variables.normal_name, wanted))
    env = variables.defaults(ours) | {
        name: value for name, value in ours.items() if passes_by_default(name) or name in wanted
    }
    for name, value in config.env.items():
        normal = variables.normal_name(name)
        env[normal if normal in env or normal in _PASSED else name] = value
    return env
