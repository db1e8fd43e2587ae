"""A sandbox ends as soon as a file that it protects is replaced from outside."""

import errno

import pytest

from mcpsup import open_supervisor
from mcpsup.platform import name_events
from mcpsup.transports.sandbox import launch
from tests.contain.test_sandbox import DENIED, config, do, read, work  # noqa: F401
from tests.support.processes import until


def by_rename(path):
    (saved := path.with_name("saved")).write_text("new")
    saved.replace(path)


def after_a_backup(path):
    path.rename(path.with_name("backup"))
    path.write_text("new")


def anew(path):
    path.write_text("new")


async def assert_protected_again(folder, save):
    secret = folder / "secret"
    if save is not anew:
        secret.write_text("old")
    async with open_supervisor(config(folder, {"write": ".", "denyRead": "secret"})) as sup:
        await do(sup, "Path('its own').write_text('x')")
        first = sup.status()["a"].pid
        save(secret)
        await until(lambda: sup.status()["a"].pid not in (first, None))
        assert await do(sup, read(secret)) == DENIED


@pytest.mark.parametrize("save", [by_rename, after_a_backup, anew])
async def test_it_does_not_wait_for_the_next_look(work, save, monkeypatch):  # noqa: F811
    monkeypatch.setattr(launch, "_CHECK_EVERY", 3600)
    await assert_protected_again(work, save)


async def test_without_inotify_it_still_looks(work, monkeypatch):  # noqa: F811
    def used_up():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(name_events, "_open_inotify", used_up)
    await assert_protected_again(work, by_rename)
