"""Fetching the values of `secrets`, from the system keyring or from a command."""
