"""Which of a server's children there are, and which one serves a call."""
