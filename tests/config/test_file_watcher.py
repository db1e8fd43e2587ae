import os
import time

import pytest
import trio

from mcpsup.config import file_watcher, folder_events
from mcpsup.config.file_watcher import follow
from tests.support.processes import until


async def test_a_link_to_a_pipe_is_never_read(tmp_path, nursery, autojump_clock):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / ".mcp.json").symlink_to(pipe)
    with os.fdopen(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as both_ends:
        nursery.start_soon(follow, [link], trio.lowlevel.checkpoint, time.time() + 1)
        await trio.sleep(1)
        both_ends.write(b"a client's message")
        os.utime(pipe, (0, 0))
        await trio.sleep(60)
        assert both_ends.read(100) == b"a client's message"


@pytest.mark.parametrize("change", ["beside a busy log", "by a hard link", "by swapping a link"])
async def test_a_change_is_noticed(change, tmp_path, nursery, monkeypatch):
    async def note():
        read.append(path.read_text())

    monkeypatch.setattr(file_watcher, "_POLL", 0.01)
    monkeypatch.setattr(file_watcher, "_SETTLE", 0.01)
    monkeypatch.setattr(folder_events, "_NOISE", 1)
    for version in ("old", "new"):  # as Kubernetes mounts a ConfigMap
        (tmp_path / version).mkdir()
        (tmp_path / version / "keys.env").write_text(version)
    (tmp_path / "..data").symlink_to("old")
    (path := tmp_path / "keys.env").symlink_to("..data/keys.env")
    written, read = path, []
    if change == "by a hard link":
        (written := tmp_path / "new/other").hardlink_to(path.resolve())
    nursery.start_soon(follow, [path], note, 0)
    await until(lambda: read)
    if change == "by swapping a link":
        (tmp_path / "next").symlink_to("new")
        (tmp_path / "next").replace(tmp_path / "..data")
    else:
        if change == "beside a busy log":
            (tmp_path / "audit.log").write_text("a call")
        written.write_text("new")
    await until(lambda: read[1:])
    assert read == ["old", "new"]
