"""Unix sockets, by which the processes of one account reach each other."""

from mcpsup.platform.posix.local_sockets import (
    MAX_PATH,
    connect,
    keep_open_until_exit,
    new_socket,
    receive_descriptors,
    send_descriptors,
    serve,
    short_folder,
    sweep,
)

__all__ = [
    "MAX_PATH",
    "connect",
    "keep_open_until_exit",
    "new_socket",
    "receive_descriptors",
    "send_descriptors",
    "serve",
    "short_folder",
    "sweep",
]
