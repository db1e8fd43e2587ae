"""All that depends on the operating system: processes, pipes, locks and local sockets."""
