"""A small process that outlives us, to end one container if we are killed or cannot wait.

It is `engine.py` as a script, and waits on a pipe. What it must know, which includes the server's
environment, goes through that pipe: not to a file, and not onto a command line.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Final

from mcpsup.platform import forks
from mcpsup.platform.containers import engine

# The guardian's reaper knows a watcher by a variable with this prefix.
MARKER_PREFIX: Final = "MCPSUP_WATCHER_"
_FOR_PYTHON: Final = ("SYSTEMROOT", "PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
_RESPAWN_PAUSE: Final = 0.1


class Watcher:
    """Starts the watcher process, and replaces it if it is killed. Making one blocks."""

    def __init__(self, cleanup: engine.Cleanup, marker: str) -> None:
        self.cleanup = cleanup
        self.has_succeeded = False
        self._marker = marker
        self._is_needed = True
        self._lock = threading.Lock()
        self._start()
        self._thread = threading.Thread(target=self._keep_alive, name="mcpsup-watcher", daemon=True)
        self._thread.start()

    def _start(self) -> None:
        env = {name: os.environ[name] for name in _FOR_PYTHON if name in os.environ}
        with forks.postponed():
            self._process = engine.start_apart(
                [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", engine.__file__],
                cwd=Path(sys.executable).anchor,
                env=env | {self._marker: "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
            assert self._process.stdin is not None
            self._pipe = forks.withhold(self._process.stdin)
        self._tell(json.dumps(self.cleanup).encode() + b"\n")

    def _keep_alive(self) -> None:
        while True:
            status = self._process.wait()
            self._pipe.close()
            self.has_succeeded = status == 0
            if status >= 0 or not self._is_needed:
                return
            time.sleep(_RESPAWN_PAUSE)
            with self._lock, contextlib.suppress(OSError):
                if self._is_needed:
                    self._start()

    def _tell(self, data: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):
            while data:
                data = data[self._pipe.write(data) :]

    def note_started(self) -> None:
        """The container has existed, so once it is gone there is no late one to wait for."""
        self.cleanup = self.cleanup._replace(starting_until=0)
        if self._lock.acquire(blocking=False):  # or it is being replaced, which takes a while
            try:
                self._tell(engine.STARTED)
            finally:
                self._lock.release()

    def take_over(self) -> None:
        """Have it run the cleanup, again and again if need be, and then exit."""
        with self._lock:
            self._is_needed = False
            self._tell(engine.TAKE_OVER)
            self._pipe.close()

    def dismiss(self) -> None:
        with self._lock:
            self._is_needed = False
            self._process.kill()
        self._thread.join(1)
