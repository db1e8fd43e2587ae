"""A home folder of a test's own, and who may read a file."""

from mcpsup.platform import private_output
from tests.support.processes import IS_MACOS, IS_WINDOWS


def set_home(monkeypatch, home):
    """On Windows and macOS too, apps' settings are then in its .config."""
    monkeypatch.setenv("HOME", str(home))
    if IS_MACOS and not (support := home / "Library" / "Application Support").is_symlink():
        support.parent.mkdir(parents=True, exist_ok=True)
        (home / ".config").mkdir(exist_ok=True)
        support.symlink_to("../.config")
    if IS_WINDOWS:
        monkeypatch.setenv("USERPROFILE", str(home))
        for name, folder in {"APPDATA": home / ".config", "LOCALAPPDATA": home / ".local"}.items():
            monkeypatch.setenv(name, str(folder))
            monkeypatch.setenv(f"WIN_PD_OVERRIDE_{name.replace('LAPP', 'L_APP')}", str(folder))


def is_owners_only(path):
    if IS_WINDOWS:
        return private_output.is_private(path)
    return path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
