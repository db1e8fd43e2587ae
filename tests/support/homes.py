"""Giving a test a home folder of its own."""

from tests.support.processes import IS_WINDOWS


def set_home(monkeypatch, home):
    """On Windows too, apps' settings are then in its .config."""
    monkeypatch.setenv("HOME", str(home))
    if IS_WINDOWS:
        monkeypatch.setenv("USERPROFILE", str(home))
        for name, folder in {"APPDATA": home / ".config", "LOCALAPPDATA": home / ".local"}.items():
            monkeypatch.setenv(name, str(folder))
            monkeypatch.setenv(f"WIN_PD_OVERRIDE_{name.replace('LAPP', 'L_APP')}", str(folder))
