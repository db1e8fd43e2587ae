"""The operating system's own interfaces: processes, signals, pipes, files and local sockets."""
