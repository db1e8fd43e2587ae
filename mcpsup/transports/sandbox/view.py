"""Deciding which files a sandboxed server sees.

What lies in a folder that the server may write is not trusted: at its last run, it may have turned
any file there into a link to one that it wants to see.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Final

from mcpsup.config.model import Sandbox
from mcpsup.platform import private_files
from mcpsup.text import quoted
from mcpsup.transports.sandbox import places
from mcpsup.transports.sandbox.links import Route, follow
from mcpsup.transports.sandbox.mounts import Mount, Mounts
from mcpsup.transports.sandbox.refusals import refused

_OWN: Final = {Path("/proc"): Mount("proc"), Path("/dev"): Mount("dev")}
# A config, lock or host's settings file that a server made would be untrusted, or only restrict.
_MAY_BE_MISSING: Final = (".json", ".toml")


class View:
    """Collects one sandbox's mounts. Begin with `grant`, and end with `protect`.

    An installation's view `distrusts`, and never shows, what the server's own lets it write.
    """

    def __init__(
        self, warn: Callable[[str], None], distrusts: Callable[[Path], bool] = lambda _: False
    ) -> None:
        self._distrusts = distrusts
        self.mounts = Mounts(_OWN)
        # If one of these is replaced from outside, Linux drops the mount that protects it.
        self.protected: list[Path] = []
        self._granted: dict[Path, str] = {}  # as written
        self._warn = warn
        for paths, mount in ((places.SCRATCH, Mount("scratch")), (places.EMPTY, Mount("empty"))):
            self.mounts.update({follow(one).real: mount for one in paths if os.path.isdir(one)})
        for path in places.system():
            self.show(path)

    def grant(self, sandbox: Sandbox) -> None:
        routes = {one: follow(one) for one in (*sandbox.read, *sandbox.write)}
        writable = [routes[one].real for one in sandbox.write]
        # Those without links first: a link may be followed to what they show anyway.
        for path, route in sorted(routes.items(), key=lambda item: len(item[1].links)):
            is_write = route.real in writable
            is_given = self.mounts.lets_write if is_write else self.mounts.shows
            for link in route.links:
                if any(map(link.is_relative_to, writable)) and not is_given(route.real):
                    raise refused(
                        f"{quoted(path)} leads through the link {quoted(str(link))}, which the "
                        "server could have changed",
                        'If its target is right, give that in "sandbox" instead.',
                    )
            if not os.path.exists(route.real):
                self._warn(f"{quoted(path)} does not exist, so its sandbox leaves it out")
            elif route.real not in _OWN and not route.real.is_relative_to("/proc"):
                self._granted[route.real] = path
                self.mounts[route.real] = Mount("write" if is_write else "read")
                self._add_links(route)

    def show(self, path: str | Path, *, is_program: bool = False) -> bool:
        """Let it read something that it needs. Returns whether it can."""
        route = follow(path)
        if not os.path.exists(route.real) or any(map(self._distrusts, (route.real, *route.links))):
            return False
        if not self.mounts.shows(route.real):
            if any(map(self.is_writable, route.links)) and not is_program:
                return False
            self.mounts.setdefault(route.real, Mount("read"))
        self._add_links(route)
        return True

    def is_writable(self, path: Path) -> bool:
        """By the server, at this run or an earlier one."""
        return self.mounts.lets_write(path) or self._distrusts(path)

    def add_folder(self, path: str | Path) -> None:
        """Make sure that it exists inside, if only as an empty one."""
        route = follow(path)
        if os.path.isdir(route.real) and route.real.parent != route.real:
            if not self.mounts.shows(route.real):
                self.mounts.setdefault(route.real, Mount("empty"))
            self._add_links(route)

    def protect(self, sandbox: Sandbox) -> None:
        """Take back what it must not have, whatever was granted."""
        own = places.own_folders()
        for folder in own:
            if self.mounts.shows(follow(folder).real):
                with contextlib.suppress(OSError):  # if we cannot make it, nor can the server
                    private_files.make_folder(folder)
        for path in (*map(str, own), *sandbox.deny_read):
            if self._hide(real := self._steady(path)):
                self.protected.append(real)
        for path in places.sockets():  # others' come and go, which is no reason to restart
            self._hide(follow(path).real)
        for path in sandbox.deny_write:
            self._seal(self._steady(path), must_exist=True)
        for path in sandbox.own_files:
            real = self._steady(path)
            # Such as .vscode. All of it is sealed, which also holds when the file is replaced.
            if real.parent.name.startswith(".") and not self._has_grant(real.parent):
                real = real.parent if real.parent.is_dir() else real
            self._seal(real, must_exist=real.suffix not in _MAY_BE_MISSING)

    def exposed(self, files: Iterable[str]) -> list[tuple[Path, Path]]:
        """Those that only a mount keeps it from writing, each with the place of that mount."""
        sealed = [one for one in self.protected if self.mounts.shows(one) and os.path.exists(one)]
        real = [follow(one).real for one in files if os.path.exists(one)]
        return [(file, mount) for file in real for mount in sealed if file.is_relative_to(mount)]

    def _has_grant(self, folder: Path) -> bool:
        return any(one.is_relative_to(folder) for one in self._granted)

    def _add_links(self, route: Route) -> None:
        for link, target in route.links.items():
            if not self.mounts.shows(link) and self.mounts.covering(link) not in _OWN.values():
                self.mounts[link] = Mount("link", target)

    def _steady(self, path: str | Path) -> Path:
        """Its real path. A link cannot be mounted over, so none on the way may be writable."""
        route = follow(path)
        for link in route.links:
            if self.mounts.lets_write(link.parent):
                raise refused(
                    f"{quoted(str(path))} must be protected, and the server could replace the "
                    f"link {quoted(str(link))}",
                    'Put the real file or folder in its place, or narrow "sandbox.write".',
                )
        return route.real

    def _hide(self, path: Path) -> bool:
        """Returns whether it lies in a folder that is shown."""
        for inner in self.mounts.below(path):
            if self.mounts[inner].kind != "empty":
                del self.mounts[inner]
            if inner in self._granted:
                self._warn(f"{quoted(self._granted.pop(inner))} stays hidden from its sandbox")
        is_in_shown = self.mounts.shows(path.parent)
        if is_in_shown and os.path.exists(path):
            self.mounts[path] = Mount("empty" if os.path.isdir(path) else "blocked")
        return is_in_shown

    def _seal(self, path: Path, *, must_exist: bool) -> None:
        for inner in self.mounts.below(path):
            if self.mounts[inner].kind == "write":
                self.mounts[inner] = Mount("read")
        if not self.mounts.lets_write(path):
            return
        self.protected.append(path)
        if os.path.exists(path):
            self.mounts[path] = Mount("read")
        elif must_exist:
            raise refused(
                f"{quoted(str(path))} must be protected, and the server could create it",
                'Create it, or narrow "sandbox.write".',
            )

    def unseen(self, paths: Iterable[str]) -> list[str]:
        """Those that exist outside, and not for the server."""
        real = {one: follow(one).real for one in paths if os.path.exists(one)}
        return [
            one
            for one, path in real.items()
            if not (self.mounts.shows(path) or self.mounts.covering(path) in _OWN.values())
        ]
