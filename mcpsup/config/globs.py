"""The globs of `watch`, and finding their files without entering folders that cannot hold one."""

# Paths are text here, since a `Path` for each entry would take most of a scan's time.
# ruff: noqa: PTH111, PTH114, PTH118, PTH119, PTH120

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Final, NamedTuple

from mcpsup.platform import spelling
from mcpsup.platform.file_times import changed_at
from mcpsup.text import quoted

MAX_ENTRIES: Final = 200_000
_MAX_ALTERNATIVES: Final = 256
_MAGIC: Final = re.compile(r"[*?\[]")
_ESCAPED: Final = re.compile(r"\[([*?\[{}])\]")
_SET: Final = r"\[!?+.[^\]]*+\]"
_BRACES: Final = re.compile(rf"{_SET}|\{{((?:{_SET}|[^{{}}])*+)\}}")
# No wildcard enters these folders, or those with one of the marks in them.
_IGNORED_FOLDERS: Final = frozenset(
    (
        *(".git", ".hg", ".svn", ".bzr", ".jj", "CVS", ".idea"),
        *("node_modules", "bower_components", ".yarn", ".pnpm-store", ".gradle"),
        *(".venv", "venv", "site-packages", "__pypackages__", ".eggs", ".tox", ".nox", ".pixi"),
        *("__pycache__", ".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
        *(".ipynb_checkpoints", ".turbo", ".parcel-cache", ".direnv"),
    )
)
_MARKS: Final = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_TEMPORARY: Final = re.compile(
    r"\.#.*|#.*#|4913|\.DS_Store|\._.*|\.goutputstream-.*|sed\w{6}|\..*\.sw[a-px]|\.nfs\w+"
    r"|.*(~|\.(swp|tmp|bak|py[co]|crswap|kate-swp)|\.tmp\.[\w.]*\d\w*|___jb_\w+___)",
    re.DOTALL,
)

Parts = tuple[str, ...]  # of a glob, or of what is left of it below some folder


class Stamp(NamedTuple):
    """What tells one version of a file from the next."""

    inode: int
    size: int
    modified: int
    changed: float


class Scan:
    """What one look at the disk has found."""

    def __init__(self) -> None:
        self.files: dict[str, Stamp] = {}
        self.folders: dict[str, bool] = {}  # to watch, each with all below it if True
        self.links: set[str] = set()  # the names of links on the way, and of their targets
        self.entries = 0  # that were looked at, up to `MAX_ENTRIES`


def escape(path: str) -> str:
    return re.sub(r"[*?\[{}]", r"[\g<0>]", path)


def parse(glob: str) -> list[Parts]:
    """One for each alternative in its braces. Raises ValueError, which says what is wrong."""
    if not glob.strip() or "\0" in glob:
        raise ValueError("it is empty, or has a null character")
    found, pending = [], [glob]
    while pending:
        text = pending.pop()
        if braces := next((one for one in _BRACES.finditer(text) if one[1] is not None), None):
            before, after = text[: braces.start()], text[braces.end() :]
            pending += [before + one + after for one in braces[1].split(",")]
        else:
            found.append(_parts(text))
        if len(found) + len(pending) > _MAX_ALTERNATIVES:
            raise ValueError(f"its braces give more than {_MAX_ALTERNATIVES} alternatives")
    return found


def _parts(text: str) -> Parts:
    text = spelling.with_slashes(os.path.expanduser(text))
    parts = [one for one in text.split("/") if one not in ("", ".")]
    for index, part in enumerate(parts):
        if stray := re.search(r"[\[{}]", re.sub(_SET, "", part)):
            raise ValueError(
                f'its "{stray[0]}" has no partner. For the character, write [{stray[0]}]'
            )
        if "**" in part and part != "**":
            raise ValueError('"**" must stand alone between slashes, as in src/**/*.py')
        if part == ".." and "**" in parts[:index]:
            raise ValueError('".." cannot follow "**"')
    return _split(text) if spelling.is_rooted(text) else tuple(parts)


class Globs:
    """Globs from one folder. One that begins with `!` excludes, and a wrong one is left out."""

    def __init__(self, globs: Iterable[str], folder: str, own_folder: str = "") -> None:
        """`own_folder` is mcpsup's, where each restart is logged."""
        self.problems: list[str] = []
        self._folder = os.path.realpath(folder)
        self._own_folder = own_folder and os.path.realpath(own_folder)
        self._included: dict[str, list[Parts]] = {}
        self._excluded: list[Parts] = []
        for glob in globs:
            try:
                found = list(map(self._absolute, parse(glob.removeprefix("!"))))
            except ValueError as error:
                self.problems.append(f'"watch": {quoted(glob)} is no glob, since {error}.')
                continue
            if glob.startswith("!"):
                self._excluded += [(*one, "**") for one in found]
            else:
                self._included[glob] = found
        if self._excluded and not self._included:
            self.problems.append('"watch" only excludes. Add what to watch, such as "**/*.py".')
        self._every = [one for found in self._included.values() for one in found]
        last_parts = {parts[1:][-1:] or ("*",) for parts in self._every}
        self._names = {_unescaped(one[0]) for one in last_parts if _is_plain(one)}
        self._wild_names = [one[0] for one in last_parts if not _is_plain(one)]

    def may_match(self, path: str) -> bool:
        """Whether an event for this file is worth a scan, to judge by its name."""
        name = os.path.basename(path)
        if _TEMPORARY.fullmatch(name):
            return name in self._names
        if any(fnmatchcase(name, one) for one in self._wild_names):
            return not _matches(self._excluded, path)
        return not self._names.isdisjoint(_split(path))  # a file or folder that is named in full

    def unmatched(self, scan: Scan) -> Iterator[str]:
        """What to say of each glob for which a scan has found no file."""
        if scan.entries >= MAX_ENTRIES:
            yield f'"watch" covers only the first {MAX_ENTRIES:,} files and folders. Narrow it.'
            return
        for glob, found in self._included.items():
            below = [(*one, "**") if _is_plain(one) else one for one in found]
            if not any(_matches(below, path) for path in scan.files):
                yield f'"watch": {quoted(glob)} matches no file in {self._folder} so far.'

    def scan(self) -> Scan:
        """This reads the disk, so a task calls it in a thread."""
        scan, starts = Scan(), dict[str, set[Parts]]()
        for parts in self._every:
            # Begin at the last folder that is named in full and exists, to see the rest appear.
            folder, parts = _unescaped(parts[0]), parts[1:]
            while parts[1:] and _is_plain(parts[:1]):
                if os.path.islink(inner := os.path.join(folder, _unescaped(parts[0]))):
                    _note_link(scan, inner)
                if not os.path.isdir(inner):
                    break
                folder, parts = inner, parts[1:]
            is_folder = _is_plain(parts) and os.path.isdir(
                os.path.join(folder, *map(_unescaped, parts))
            )
            starts.setdefault(folder, set()).add((*parts, "**") if is_folder else parts)
        for folder, left in starts.items():
            self._walk(scan, folder, left, _advance_by(self._excluded, folder), ())
            if folder != self._folder:  # only its parent hears that it is swapped for another
                scan.folders.setdefault(os.path.realpath(os.path.dirname(folder)), False)
        return scan

    def _walk(
        self, scan: Scan, folder: str, left: set[Parts], excluded: set[Parts], above: Parts
    ) -> bool:
        """Says whether all that is below the folder was entered, so that one watch covers it."""
        real = os.path.realpath(folder)
        if real in above or len(above) > 100:  # a link that leads in a circle
            return False
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError:
            return False
        is_whole, below = any("**" in parts for parts in left), []
        for entry in entries:
            if scan.entries >= MAX_ENTRIES:
                return False
            scan.entries += 1
            with contextlib.suppress(OSError):  # it has just gone, or is a link to nothing
                if not entry.is_dir():
                    _note_file(scan, entry, left, excluded)
                    continue
                rest = _advance(left, entry.name, only_by_name=self._is_ignored(entry))
                barred = _advance(excluded, entry.name)
                if _is_done(barred) or not any(rest):
                    is_whole &= entry.name == "__pycache__"  # which is small, and everywhere
                    continue
                is_whole &= self._walk(scan, entry.path, rest, barred, (*above, real))
                below.append(os.path.join(real, entry.name))
                if entry.is_symlink():
                    _note_link(scan, entry.path)
        for covered in below if is_whole else ():
            scan.folders.pop(covered, None)
        scan.folders[real] = is_whole or scan.folders.get(real, False)
        return is_whole

    def _is_ignored(self, folder: os.DirEntry[str]) -> bool:
        if folder.name in _IGNORED_FOLDERS or folder.path == self._own_folder:
            return True
        return any(os.path.lexists(os.path.join(folder.path, mark)) for mark in _MARKS)

    def _absolute(self, parts: Parts) -> Parts:
        return _split(os.path.normpath(os.path.join(escape(self._folder), *parts)))


def _note_file(scan: Scan, entry: os.DirEntry[str], left: set[Parts], excluded: set[Parts]) -> None:
    rest = _advance(left, entry.name, only_by_name=bool(_TEMPORARY.fullmatch(entry.name)))
    if _is_done(rest) and not _is_done(_advance(excluded, entry.name)):
        if entry.is_symlink():
            _note_link(scan, entry.path)
        now = entry.stat()
        scan.files[entry.path] = Stamp(now.st_ino, now.st_size, now.st_mtime_ns, changed_at(now))


def _note_link(scan: Scan, link: str) -> None:
    """Both the link and what it leads to may change."""
    for path in (link, os.path.realpath(link)):
        scan.links.add(os.path.basename(path))
        if os.path.isdir(folder := os.path.realpath(os.path.dirname(path))):
            scan.folders.setdefault(folder, False)


def _advance(globs: Iterable[Parts], name: str, *, only_by_name: bool = False) -> set[Parts]:
    """What is left of the globs below `name`. With `only_by_name`, no wildcard matches it."""
    rest = set()
    for parts in globs:
        while parts[:1] == ("**",):
            if not only_by_name:
                rest.add(parts)
            parts = parts[1:]
        if parts and (parts[0] == name if only_by_name else fnmatchcase(name, parts[0])):
            rest.add(parts[1:])
    return rest


def _advance_by(globs: Iterable[Parts], path: str) -> set[Parts]:
    rest = set(globs)
    for name in _split(path):
        rest = _advance(rest, name)
    return rest


def _matches(globs: Iterable[Parts], path: str) -> bool:
    return _is_done(_advance_by(globs, path))


def _is_done(rest: set[Parts]) -> bool:
    return any(set(parts) <= {"**"} for parts in rest)


def _is_plain(parts: Parts) -> bool:
    return not any(_MAGIC.search(_ESCAPED.sub("", part)) for part in parts)


def _unescaped(part: str) -> str:
    return _ESCAPED.sub(r"\1", part)


def _split(path: str) -> Parts:
    """The root of an absolute path, which on Windows has its drive, and then the names in it."""
    drive, rest = os.path.splitdrive(spelling.with_slashes(path))
    root = os.path.normpath(f"{drive.upper() if drive[1:] == ':' else drive}/")
    return (root, *filter(None, rest.split("/")))
