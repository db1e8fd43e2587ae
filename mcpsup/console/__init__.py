"""The web console: a process of its own, which reaches instances over their control sockets."""
