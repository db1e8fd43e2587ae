import os

import trio

from mcpsup.control import sockets
from mcpsup.platform.posix import local_sockets
from tests.support.processes import until


async def test_a_deleted_socket_is_made_again_as_soon_as_that_can_be_done(autojump_clock, nursery):
    path = sockets.make_folder() / "one.sock"
    await nursery.start(local_sockets.serve, path, lambda stream: stream.socket.close())
    path.unlink()
    (obstacle := path.with_suffix(".new")).mkdir()
    await trio.sleep(10)
    assert not path.exists()
    obstacle.rmdir()
    await trio.sleep(10)
    assert await local_sockets.sweep([path]) == [path]


async def test_a_kept_connection_outlives_its_stream(nursery, monkeypatch):
    def on_client(stream):
        local_sockets.keep_open_until_exit(stream)
        stream.socket.close()

    kept, duplicate = [], os.dup
    monkeypatch.setattr(os, "dup", lambda fd: kept.append(duplicate(fd)))
    await nursery.start(local_sockets.serve, path := sockets.make_folder() / "a.sock", on_client)
    async with await local_sockets.connect(path) as client:
        await until(lambda: kept)
        await client.send_all(b"still open")
        assert os.read(kept[0], 100) == b"still open"
        os.close(kept[0])
        assert await client.receive_some() == b""
