"""The operating system's own interfaces: processes, pipes, locks and local sockets."""
