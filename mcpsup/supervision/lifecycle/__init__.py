"""A server's lifecycle, as a pure function. `transitions` explains it."""
