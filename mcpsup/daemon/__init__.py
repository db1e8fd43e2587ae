"""One set of servers for many hosts: the daemon, and how `connect` reaches it."""
