"""The system's trust store, for checking the certificates of TLS servers."""

import contextlib
import os
import ssl
import sys
from pathlib import Path
from typing import Final

# Where distributions gather their CAs. A Python from conda or uv may not look there by itself.
BUNDLES: Final = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def system_bundle() -> str:
    """The file that has the system's CAs; empty if there is none."""
    if sys.platform == "win32":  # where any account can make such a file
        return ""
    return next((path for path in BUNDLES if os.access(Path(path), os.R_OK)), "")


def system_context() -> ssl.SSLContext:
    """A client's context that trusts the system's CAs. More can be loaded into it."""
    if sys.platform == "darwin":
        import truststore  # OpenSSL cannot read the keychain

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = ssl.create_default_context()
    bundle, loaded = system_bundle(), ssl.get_default_verify_paths().cafile
    if bundle and os.path.realpath(bundle) != os.path.realpath(loaded or ""):
        with contextlib.suppress(OSError):
            context.load_verify_locations(bundle)
    return context
