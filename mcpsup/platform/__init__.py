"""The operating system's own interfaces: processes, signals, pipes, files and local sockets.

The rest of mcpsup imports only the modules here. Where systems differ throughout, such a module
just hands out the names of one backend, `posix/` or `windows/`.
"""
