"""The files that every sandbox shows, and those that none does."""

import glob
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

import platformdirs

from mcpsup import storage
from mcpsup.platform.local_sockets import short_folder

_PROGRAMS: Final = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store".split()
# Named one by one, since /etc also has passwords and keys, and a sandbox of root's could read them.
_IN_ETC: Final = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d ld-musl-* os-release debian_version
    passwd group nsswitch.conf hosts host.conf resolv.conf gai.conf services protocols
    localtime timezone locale.alias locale.conf mime.types magic fonts terminfo
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies
    pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf pki/ca-trust pki/java
    python3* perl java java-*/security java-*/*.cfg java-*/*.properties
""".split()
# Under a folder that may be shown, these hold settings, sources, or the system's sockets.
EMPTY: Final = ("/run", "/usr/etc", "/usr/local/etc", "/usr/src")
SCRATCH: Final = ("/tmp", "/var/tmp")

_CERTIFICATES: Final = """
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
    PIP_CERT NPM_CONFIG_CAFILE
""".split()
# Whoever connects to one of these can have a program run outside the sandbox.
_WAYS_OUT: Final = """
    /run/docker.sock /run/docker /run/podman /run/containerd /run/dbus /run/systemd/private
    /run/user/*/bus /run/user/*/systemd /run/user/*/podman /run/user/*/docker.sock
    /tmp/.X11-unix /tmp/tmux-* ~/.docker/run ~/.docker/desktop
""".split()


def system() -> Iterator[str]:
    yield from _PROGRAMS
    for pattern in _IN_ETC:
        yield from glob.glob(f"/etc/{pattern}")  # noqa: PTH207


def certificates(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if name.upper() in _CERTIFICATES:
            yield from filter(os.path.isabs, value.split(os.pathsep))


def own_folders() -> list[Path]:
    """mcpsup's state, config and sockets: the usual ones, MCPSUP_HOME's and the host's."""
    states = [storage.state_folder(), platformdirs.user_state_path("mcpsup")]
    with storage.using(None):
        states.append(storage.state_folder())
    names = (hashlib.sha256(os.fsencode(one / "run")).hexdigest()[:12] for one in states)
    config = platformdirs.user_config_path("mcpsup")
    return list(dict.fromkeys([*states, config, *map(short_folder, names)]))


def sockets() -> Iterator[str]:
    """Those that there are now, of other state folders and of other programs."""
    for pattern in (str(short_folder("*")), *_WAYS_OUT):
        yield from glob.glob(os.path.expanduser(pattern))  # noqa: PTH111, PTH207
