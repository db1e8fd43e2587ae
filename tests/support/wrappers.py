"""Scripts that stand between mcpsup and a server, as `npx` does."""

import shlex

from tests.support.processes import IS_WINDOWS


def wrapped(path, command):
    """The "command" and "args" that run a command through a script, which stays as its parent."""
    program, *args = command
    if IS_WINDOWS:
        (path := path.with_suffix(".cmd")).write_text(f'@"{program}" %*\n')
    else:
        path.write_text(f'#!/bin/sh\n{shlex.quote(program)} "$@"; true\n')
        path.chmod(0o755)
    return {"command": str(path), "args": args}
