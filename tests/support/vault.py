"""A password manager's command line, which keeps a journal of its runs."""

import sys

VALUE = "made-up-9f31c0de"
_SCRIPT = """\
import os, pathlib, sys, time
with open(sys.argv[1] + ".runs", "a") as runs:
    print(os.getpid(), file=runs)
value = pathlib.Path(sys.argv[1]).read_text()
"""


class Vault:
    """`secrets` goes into a config. The value is in none of its arguments."""

    def __init__(self, folder, then="print(value)", value=VALUE):
        self.file = folder / "vault"
        self.file.write_text(value)
        command = [sys.executable, "-S", "-c", _SCRIPT + then, str(self.file)]
        self.secrets = {"secrets": {"key": {"command": command}}}

    @property
    def runs(self):
        """The pid of each."""
        journal = self.file.with_suffix(".runs")
        return journal.read_text().split() if journal.exists() else []


def on_disk(folder, value=VALUE):
    """The files that hold the value, but for the vault's and those of test servers."""
    files = [one for one in folder.rglob("*") if one.is_file() and one.suffix != ".journal"]
    return [one for one in files if one.name != "vault" and value.encode() in one.read_bytes()]
