"""Other hosts' configs, read as they are."""
