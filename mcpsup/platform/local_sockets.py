"""Unix sockets or named pipes, by which the processes of one account reach each other."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.local_sockets import (
        MAX_PATH,
        Stream,
        close,
        connect,
        keep_open_until_exit,
        serve,
        short_folder,
        sweep,
    )
else:
    from trio import SocketStream as Stream

    from mcpsup.platform.posix.local_sockets import (
        MAX_PATH,
        connect,
        keep_open_until_exit,
        serve,
        short_folder,
        sweep,
    )

    def close(stream: Stream) -> None:
        stream.socket.close()


__all__ = [
    "MAX_PATH",
    "Stream",
    "close",
    "connect",
    "keep_open_until_exit",
    "serve",
    "short_folder",
    "sweep",
]
