"""Freeing a `--name` or `--cidfile` that an earlier container of ours still holds."""

import contextlib
import time
from typing import Final

from mcpsup.platform.containers.engine import Container, Engine, EngineError, remove_cidfile

# A watcher needs about this long to end the container of an mcpsup that has just been killed.
_WAIT: Final = 4
_POLL: Final = 0.25


def free(engine: Engine, claim: str, name: str | None, cidfile: str | None, seconds: float) -> None:
    """Rename the stopped container that has the name. It blocks, for `seconds` at most.

    Only one with the label `claim` is looked at, and one that goes on running is left alone. If
    the name stays taken, the server's own command will say so.
    """
    began = time.monotonic()
    deadline = began + seconds
    with contextlib.suppress(EngineError):
        while found := engine.find(deadline, claim, "--last", "1"):
            holder, has_waited = found[0], time.monotonic() > began + _WAIT
            if holder.is_stopped or (has_waited and holder.never_ran):
                if cidfile:
                    remove_cidfile(cidfile, holder.id)
                if name and _has_name(holder, name):
                    engine.run(deadline, "rename", holder.id, f"{holder.name}-{holder.id[:12]}")
                return
            if has_waited or (name and not _has_name(holder, name)):
                return
            time.sleep(_POLL)


def _has_name(container: Container, name: str) -> bool:
    if "$" in name:  # only the shell knows what that stands for
        return not container.name.endswith(container.id[:12])
    return container.name == name
