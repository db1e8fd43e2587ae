"""A sandbox's file system as a table of mounts, and bubblewrap's arguments for it. No I/O."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal

from msgspec import Struct

Kind = Literal[
    "read",  # the real file or folder, read-only
    "write",  # the real file or folder
    "empty",  # a folder that holds only the mounts below it, and cannot be written
    "blocked",  # a file that cannot be opened
    "scratch",  # a private folder in memory
    "copy",  # a file with the content of the descriptor `source`
    "link",  # a symbolic link to `source`
    "proc",
    "dev",
]

_ROOT: Final = Path("/")
# It has a session without a terminal already. --new-session would take it out of the process group,
# and --die-with-parent would end it with the thread that started it.
_ALWAYS: Final = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL"),
)


class Mount(Struct, frozen=True):
    kind: Kind
    source: str = ""  # by default, what is at the same path outside


class Mounts(dict[Path, Mount]):
    """By a path that has no links in it. The deepest mount above a file decides about it."""

    def covering(self, path: Path) -> Mount:
        found = (self[one] for one in (path, *path.parents) if one in self)
        return next(found, Mount("empty"))

    def shows(self, path: Path) -> bool:
        """Whether the server sees the real file."""
        return self.covering(path).kind in ("read", "write")

    def lets_write(self, path: Path) -> bool:
        return self.covering(path).kind == "write"

    def below(self, folder: Path) -> list[Path]:
        return [one for one in self if one.is_relative_to(folder)]

    def pin_folders(self) -> None:
        """Make a mount of each writable folder above a mount, so that it cannot be renamed.

        Otherwise a server could move a protected file aside with its folder, and make a new one.
        """
        for path in list(self):
            for folder in path.parents:
                if folder not in self and self.lets_write(folder):
                    self[folder] = Mount("write")

    def seal_ways_through_scratch(self) -> None:
        """Make read-only the folders in /tmp that lead to a mount.

        They have the names of real ones, so a write there would seem to work, and be lost.
        """
        for path in list(self):
            for folder in path.parents:
                if folder not in self and self.get(folder.parent) == Mount("scratch"):
                    self[folder] = Mount("empty")


def arguments(mounts: Mounts, *, network: bool, cwd: Path, env: Mapping[str, str]) -> list[str]:
    """All of bubblewrap's options. They hold the environment, so pass them through a file."""
    words = [*_ALWAYS] if network else [*_ALWAYS, "--unshare-net"]
    sealed = [] if _ROOT in mounts else [_ROOT]
    for path, mount in sorted(mounts.items(), key=lambda item: item[0].parts):
        # A link that is in a real folder is there already.
        if mount.kind != "link" or not mounts.shows(path.parent):
            words += [*_option(mount, str(path)), str(path)]
        sealed += [path] * (mount.kind == "empty")
    # A write that is not allowed must fail, and not vanish with the sandbox.
    for path in sealed:
        words += ["--remount-ro", str(path)]
    for name, value in env.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", str(cwd)]


def _option(mount: Mount, path: str) -> list[str]:
    source = mount.source or path
    return {
        "read": ["--ro-bind", source],
        "write": ["--bind", source],
        "empty": ["--tmpfs"],
        "blocked": ["--ro-bind", "/dev/null"],
        "scratch": ["--tmpfs"],
        "copy": ["--ro-bind-data", source],
        "link": ["--symlink", source],
        "proc": ["--proc"],
        "dev": ["--dev"],
    }[mount.kind]
