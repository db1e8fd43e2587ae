"""The lock file, which pins what servers tell a model. Only `locks.py` is loaded without one."""
