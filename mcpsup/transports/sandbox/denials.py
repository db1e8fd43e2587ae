"""Telling from a failed server's last words what its sandbox has probably denied it."""

import os
import re
from pathlib import Path
from typing import Final

import attrs

from mcpsup.config.model import Sandbox
from mcpsup.text import quoted
from mcpsup.transports.base import Failure
from mcpsup.transports.sandbox import places

_NAMESPACES: Final = re.compile(r"^bwrap: .*(namespace|[ug]id map|RTM_NEW|mount proc|make / slave)")
_NETWORK: Final = re.compile(
    r"(?i)network is unreachable|name resolution|name or service not known|dns error|getaddrinfo"
    r"|could not resolve|connection refused|EAI_AGAIN|\bENOTFOUND|ENETUNREACH|ECONNREFUSED"
    r"|ENOTCACHED|network (connectivity is|was) disabled"
)
_WRITE: Final = re.compile(r"(?i)read-only file system|readonly database|EROFS")
_READ: Final = re.compile(
    r"(?i)no such file|not found|not exist|cannot (find|access|open)|can't open|unable to open"
    r"|permission denied|ENOENT|EACCES|no module named"
)
_PATH: Final = re.compile(r"""['"`]([^'"`]+)['"`]|(?<![\w:/])(/[^\s'"`:,)]+)""")


def explained(failure: Failure, sandbox: Sandbox, cwd: str) -> Failure:
    """With a remedy that names the likely denial, or else says that there is a sandbox."""
    if failure.executable is None:  # it never ran
        return failure
    lines = [failure.cause, *reversed(failure.stderr)]
    if any(map(_NAMESPACES.match, lines)):
        return attrs.evolve(
            failure,
            cause="its sandbox cannot be enforced: bubblewrap may not make namespaces here",
            remedy="Allow unprivileged user namespaces: see the sysctl user.max_user_namespaces, "
            "AppArmor's rules for bwrap, or the options of the container that mcpsup runs in.",
        )
    hints = (_hint(line, sandbox, Path(cwd)) for line in lines)
    if hint := next(filter(None, hints), None):
        rest = failure.remedy if failure.exit_status is None else ""  # such as for a hang
        return attrs.evolve(failure, remedy=f"{hint} {rest}".strip())
    if failure.exit_status and not failure.remedy:
        remedy = 'It runs in a sandbox. If it works without one, "sandbox" lacks what it needs.'
        return attrs.evolve(failure, remedy=remedy)
    return failure


def _hint(line: str, sandbox: Sandbox, cwd: Path) -> str | None:
    if not sandbox.network and _NETWORK.search(line):
        return 'Its sandbox has no network. If it needs one, set "network": true in "sandbox".'
    paths = [cwd / (one or other) for one, other in _PATH.findall(line)]
    if _WRITE.search(line):
        what = quoted(str(paths[-1])) if paths else "a file"
        return f'Its sandbox kept it from writing {what}. Add the folder to "sandbox.write".'
    if not _READ.search(line):
        return None
    given = [*sandbox.read, *sandbox.write, *places.system()]
    for path in paths:
        if os.path.exists(path) and not any(map(path.is_relative_to, given)):
            return (
                f"{quoted(str(path))} exists, and its sandbox probably hides it. "
                'Add it to "sandbox.read" or "sandbox.write".'
            )
    if "module" in line.lower():
        return 'Its sandbox may hide a module. Add the folder of its code to "sandbox.read".'
    return None
