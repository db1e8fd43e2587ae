"""Where `import --install` keeps its records. Later releases must go on looking there."""

import hashlib
import os

from mcpsup import storage


def record_of(host_file):
    name = hashlib.sha256(os.fsencode(os.path.realpath(host_file))).hexdigest()[:32]
    return storage.state_folder() / "installs" / f"{name}.json"
