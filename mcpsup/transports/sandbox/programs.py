"""Showing a server its own program: the file, its interpreter, and what was installed with them."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from mcpsup.transports.sandbox.links import follow, is_file
from mcpsup.transports.sandbox.view import View

# What is shown of an installation such as a venv, or a version of nvm's. Never its whole folder,
# which may be a project's too.
_INSTALLED: Final = "bin lib lib64 libexec pyvenv.cfg ssl/cacert.pem ssl/cert.pem".split()
# Likewise of pyenv and its kin, whose shims choose a version each time.
_BEHIND_SHIMS: Final = "shims bin libexec plugins pyenv.d rbenv.d nodenv.d version versions".split()
_VERSION_FILES: Final = (".python-version", ".node-version", ".ruby-version")
_INTERPRETER: Final = re.compile(r"(python|pypy|node|nodejs|bun|ruby|perl|php|(ba|da|z)?sh)[\d.]*")
# After one of these, also in a cluster such as -uc or -mname, a file is data and no script.
_INLINE: Final = re.compile(r"(?s)-[BEIOPSbdeilqsuvx]*[cm].*|-[lnpw]*[ep]|--(eval|print)(=.*)?")
# These run one another by name.
_COMPANIONS: Final = {"uvx": ("uv",), "uv": ("python3", "python"), "npx": ("npm", "node")}


class Programs:
    """Finds a command's files as the system would, and adds them to a view."""

    def __init__(self, view: View, cwd: Path, env: Mapping[str, str]) -> None:
        self._view = view
        self._cwd = cwd
        self._home = Path(env.get("HOME") or Path.home())
        entries = env.get("PATH", os.defpath).split(os.pathsep)
        self._search = os.pathsep.join(str(cwd / one) for one in entries)
        self._data = Path(env.get("XDG_DATA_HOME") or self._home / ".local/share")
        self._uv_pythons = Path(env.get("UV_PYTHON_INSTALL_DIR") or self._data / "uv/python")
        self._seen: set[Path] = set()
        self.uv_pythons: Path | None = None  # those that uv has installed, if they are shown

    def add_command(self, command: Sequence[str]) -> None:
        """With the script, if it runs an interpreter. The files beside a script are not shown."""
        self._add(program := Path(command[0]))
        if not _INTERPRETER.fullmatch(program.name):
            return
        for word in command[1:]:
            if _INLINE.fullmatch(word):
                return
            if not word.startswith("-") and is_file(script := self._cwd / word):
                if self._view.show(script):
                    self._add_packages(follow(script).real)
                return

    def _add_named(self, name: str, beside: Path | None = None) -> None:
        for search in (beside and str(beside), self._search):
            if search and (found := shutil.which(name, path=search)):
                self._add(Path(found))
                return

    def _add(self, program: Path) -> None:
        route = follow(program)
        if program in self._seen or not (head := _head(route.real)):
            return
        self._seen.add(program)
        self._view.show(program, is_program=True)
        self._add_packages(route.real)
        for file in (*(one for one in route.links if is_file(one)), route.real):
            self._add_installation(file)
        if head.startswith(b"#!") and (words := os.fsdecode(head[2:].split(b"\n")[0]).split()):
            self._add(self._cwd / words[0])
            names = [one for one in words[1:] if not one.startswith("-") and "=" not in one]
            if Path(words[0]).name == "env" and names:
                self._add_named(names[0])
        for name in _COMPANIONS.get(program.name, ()):
            self._add_named(name, route.real.parent)
            self._add_named(name)
        if program.name == "uv" and any(self._uv_pythons.glob("*python*")):
            self.uv_pythons = self._uv_pythons if self._view.show(self._uv_pythons) else None

    def _add_packages(self, file: Path) -> None:
        """A file of an npm package needs the rest of it, and its dependencies."""
        if "node_modules" in file.parts:
            self._view.show(Path(*file.parts[: file.parts.index("node_modules") + 1]))

    def _add_installation(self, file: Path) -> None:
        prefix, home = file.parent.parent, follow(self._home).real
        if home.is_relative_to(prefix) or str(prefix) in ("/usr", "/usr/local"):
            return
        if prefix == follow(home / ".local").real:  # which is shared by all kinds of programs
            self._show_all(prefix, [str(one) for one in prefix.glob("lib/python*")])
        elif file.parent.name == "shims":
            self._show_all(prefix, _BEHIND_SHIMS)
            for folder in (self._cwd, *self._cwd.parents):
                self._show_all(folder, _VERSION_FILES)
        elif file.parent.name == "bin" and os.path.isdir(prefix / "lib"):
            self._show_all(prefix, _INSTALLED)
            if is_file(settings := prefix / "pyvenv.cfg"):
                self._add(file.with_name("python"))
                # A venv's python may be a copy, and not a link.
                found = re.search(rb"(?m)^home *= *(/.*?)\s*$", _start_of(settings))
                if found and (base := Path(os.fsdecode(found[1]))) != file.parent:
                    self._add(base / "python3")

    def _show_all(self, folder: Path, names: Sequence[str]) -> None:
        for name in names:
            self._view.show(folder / name)


def _head(file: Path) -> bytes:
    """Empty unless it is a program, so that no link or #! line can have other files shown."""
    head = _start_of(file) if is_file(file) and os.access(file, os.X_OK) else b""
    return head if head.startswith((b"#!", b"\x7fELF")) else b""


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(4096).replace(b"\0", b"\n")
    except OSError:
        return b""
