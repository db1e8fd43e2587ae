"""A server with a `command` and a `url`: a local process that is reached as a remote one is."""
