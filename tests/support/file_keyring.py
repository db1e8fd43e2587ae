"""A `keyring` backend in one JSON file, so that no test reaches the user's own keyring."""

import json
import os
from pathlib import Path

from keyring.backend import KeyringBackend


class FileKeyring(KeyringBackend):
    priority = 1

    def _change(self, change):
        file = Path(os.environ["KEYRING_FILE"])
        entries = json.loads(file.read_text()) if file.exists() else {}
        result = change(entries)
        file.write_text(json.dumps(entries))
        return result

    def get_password(self, service, username):
        print("a backend's own chatter")
        return self._change(lambda entries: entries.get(f"{service} {username}"))

    def set_password(self, service, username, password):
        self._change(lambda entries: entries.update({f"{service} {username}": password}))

    def delete_password(self, service, username):
        self._change(lambda entries: entries.pop(f"{service} {username}"))
