import os
import time

import trio

from mcpsup.config.file_watcher import follow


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
