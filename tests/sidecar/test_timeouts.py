from functools import partial

import trio

from mcpsup.sidecar.http.timeouts import Timeouts


async def test_each_callback_comes_at_its_time_unless_stopped(nursery, autojump_clock):
    def note(name):
        came.append((name, trio.current_time()))

    came, timeouts = [], Timeouts(10, nursery)
    first, stopped, last = (partial(note, name) for name in ("first", "stopped", "last"))
    for callback in (stopped, first):
        timeouts.start(callback)
        await trio.sleep(1)
    timeouts.stop(stopped)
    await trio.sleep(98)
    timeouts.start(last)
    await trio.sleep(50)
    assert came == [("first", 11), ("last", 110)]
