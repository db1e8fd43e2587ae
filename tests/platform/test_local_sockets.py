import trio

from mcpsup.control import sockets
from mcpsup.platform import local_sockets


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
