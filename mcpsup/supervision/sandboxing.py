"""Completing a server's sandbox with what only the whole config knows."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from mcpsup.config.model import Config, Sandbox
from mcpsup.config.sandbox import starting_from


def placed(sandbox: Sandbox, folder: Path, config: Config, locks: Iterable[Path]) -> Sandbox:
    """With its paths absolute, and the files by which the server could change its own rules."""
    sandbox = starting_from(sandbox, folder)
    audit = [str(config.audit_log.path)] if config.audit_log else []
    # What is no regular file, such as /dev/stderr, is the sandbox's own.
    hidden = [one for one in audit if not os.path.exists(one) or Path(one).is_file()]
    # A secret's command runs outside the sandbox, and may be a script of the project's.
    words = (Path(one.folder, word) for one in config.secrets.values() for word in one.command)
    scripts = [one.absolute() for one in words if os.path.exists(one) and one.is_file()]
    return replace(
        sandbox,
        deny_read=tuple(dict.fromkeys([*sandbox.deny_read, *hidden])),
        own_files=tuple(map(str, (*config.files, *locks, *scripts))),
    )
