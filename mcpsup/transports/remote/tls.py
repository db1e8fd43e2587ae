"""Whose certificates are trusted, and what to do about a failure of TLS."""

import contextlib
import functools
import os
import ssl
from pathlib import Path
from typing import Final

import certifi

from mcpsup.platform import certificates

# By the words of OpenSSL or macOS, which are all that reaches us through httpx. The first that
# fits is used.
_REMEDIES: Final = {
    ("wrong version number", "record layer failure", "packet length too long"): (
        "That port seems to speak plain HTTP, without TLS. Check the port, or write http:// for "
        "https:// (ws:// for wss://)."
    ),
    (
        "mismatch",
        "name does not match",
    ): "Its certificate is for another name. Use that name in the URL.",
    (
        "has expired",
        "is expired",
        "not yet valid",
    ): "Its certificate is out of date, or this machine's clock is.",
    ("certificate",): (
        "If its certificate is from a private CA, add that to the system's trust store, or give "
        'it as "caFile".'
    ),
}


def remedy_for(error: str) -> str:
    """What to do about an error in connecting. Empty if TLS is not its cause."""
    said = error.lower()
    return next((text for signs, text in _REMEDIES.items() if any(s in said for s in signs)), "")


def client_context(ca_file: str) -> ssl.SSLContext:
    """A shared context, which is made anew once one of its files changes. Raises OSError."""
    names = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
    paths = (ca_file, *(os.environ.get(name, "") for name in names))
    stamps = tuple(map(_stamp, (*paths, certificates.system_bundle())))
    return _create(*paths, stamps)


@functools.lru_cache(maxsize=16)
def _create(
    ca_file: str, only_file: str, only_folder: str, node_file: str, stamps: object
) -> ssl.SSLContext:
    if only_file or only_folder:
        context = ssl.create_default_context(cafile=only_file or None, capath=only_folder or None)
    else:
        context = certificates.system_context()
        context.load_verify_locations(certifi.where())  # a small image may have no store
    if node_file:  # most hosts run on Node, which trusts this file if it can read it
        with contextlib.suppress(OSError):
            context.load_verify_locations(node_file)
    if ca_file:
        context.load_verify_locations(ca_file)
    return context


def _stamp(path: str) -> tuple[str, int] | None:
    with contextlib.suppress(OSError):
        return (path, Path(path).stat().st_mtime_ns) if path else None
    return None
