"""Private files, locks and control pipes on Windows."""

import contextlib
import ctypes
import os
import threading
from pathlib import Path

import pytest
import trio

from mcpsup.platform import accounts, folder_locks, local_sockets, locks, private_files
from mcpsup.platform import private_output as output
from mcpsup.platform.peers import PeerLookup
from mcpsup.platform.windows import files, security


def open_to_all():
    descriptor = ctypes.c_void_p()
    convert = ctypes.WinDLL("advapi32").ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert convert("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    return security.Attributes(ctypes.sizeof(security.Attributes), descriptor, False)


def public_file(path):
    os.close(files.as_descriptor(files.open_handle(path, files.WRITE, 0, 1, open_to_all())))
    assert not output.is_private(path)
    return path


def test_new_folders_and_files_are_ours_alone(tmp_path):
    private_files.replace(path := tmp_path / "a" / "b" / "token.json", b"1\n2\x1a")
    assert accounts.is_private(path.parent) and output.is_private(path)
    assert path.read_bytes() == b"1\n2\x1a"
    private_files.open_to_append(tmp_path / "log").close()
    assert output.is_private(tmp_path / "log")


def test_a_folder_that_is_open_to_others_is_not_private(tmp_path):
    create = ctypes.WinDLL("kernel32").CreateDirectoryW
    assert create(str(tmp_path / "run"), ctypes.byref(open_to_all()))
    assert not accounts.is_private(tmp_path / "run")


def test_an_edited_file_keeps_its_permissions_and_a_recording_loses_them(tmp_path):
    private_files.replace(path := public_file(tmp_path / "a"), b"new", keep_mode=True)
    assert not output.is_private(path)
    output.open_output(path).close()
    assert output.is_private(path)


def test_a_missing_drive_is_an_ordinary_error():
    letter = next(one for one in "QRSTUV" if not os.path.exists(f"{one}:\\"))
    with pytest.raises(OSError):
        private_files.make_folder(Path(f"{letter}:\\a"))


def test_a_replace_waits_for_a_reader(tmp_path):
    (path := tmp_path / "a").write_text("old")
    threading.Timer(0.1, path.open().close).start()
    private_files.replace(path, b"new")
    assert [one.read_text() for one in tmp_path.iterdir()] == ["new"]


def test_two_appenders_lose_nothing_and_let_the_file_be_moved(tmp_path):
    path = tmp_path / "log"
    with private_files.open_to_append(path) as one, private_files.open_to_append(path) as other:
        for file in (one, other, one):
            file.seek(0)
            file.write(b"line\n")
        moved = path.replace(tmp_path / "log.1")
    assert moved.read_bytes() == b"line\n" * 3


async def test_a_lock_has_one_holder(tmp_path):
    async with locks.locked(tmp_path / "a"):
        with trio.move_on_after(0.1) as waiting:
            async with locks.locked(tmp_path / "a"):
                pass
    assert waiting.cancelled_caught
    async with locks.locked(tmp_path / "a"):
        pass


def test_a_folder_can_be_taken_away_only_while_it_has_no_user(tmp_path):
    folder = tmp_path / "cache"
    with folder_locks.use(folder), folder_locks.use(folder):
        (folder / "file").touch()
        with pytest.raises(OSError), folder_locks.alone(folder):
            pass
    with folder_locks.alone(folder):
        assert folder.rename(tmp_path / "trash").exists()


async def test_a_pipe_serves_many_clients_and_can_be_half_closed(tmp_path, nursery):
    async def count(stream):
        async with stream:
            await stream.send_all(b"%d" % sum([len(data) async for data in stream]))

    async def ask(size):
        async with await local_sockets.connect(path) as stream:
            await stream.send_all(b"x" * size)
            await stream.send_eof()
            assert [data async for data in stream] == [b"%d" % size]

    path = tmp_path / "a.sock"
    await nursery.start(local_sockets.serve, path, lambda one: nursery.start_soon(count, one))
    async with trio.open_nursery() as clients:
        for size in (0, 1, 2**20, *range(5, 10)):
            clients.start_soon(ask, size)


async def test_only_a_marker_without_a_pipe_is_swept(tmp_path, nursery):
    (stale := tmp_path / "stale.sock").touch()
    await nursery.start(local_sockets.serve, live := tmp_path / "live.sock", local_sockets.close)
    for _ in range(3):
        assert await local_sockets.sweep([stale, live]) == [live]
    assert not stale.exists()


async def test_a_name_that_is_taken_is_not_served(tmp_path, nursery):
    await nursery.start(local_sockets.serve, path := tmp_path / "a.sock", local_sockets.close)
    with pytest.raises(PermissionError):
        await nursery.start(local_sockets.serve, path, local_sockets.close)


async def test_a_client_leaves_another_accounts_pipe(tmp_path, nursery, monkeypatch):
    await nursery.start(local_sockets.serve, path := tmp_path / "a.sock", local_sockets.close)
    monkeypatch.setattr(security, "own_account", lambda: "S-1-5-21-1-2-3-4")
    with pytest.raises(ConnectionRefusedError):
        await local_sockets.connect(path)


async def test_a_tcp_clients_account_is_known():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    client = await trio.open_tcp_stream(*listener.socket.getsockname())
    async with listener, client, await listener.accept() as accepted:
        with contextlib.closing(PeerLookup(listener.socket)) as peers:
            assert peers.uid(accepted.socket) == accounts.own_uid() != 0
