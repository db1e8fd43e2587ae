"""Config files, read into frozen classes."""
