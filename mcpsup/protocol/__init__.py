"""Messages and their translation between revisions, without I/O."""
