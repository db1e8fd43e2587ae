"""Giving each new process what its callers rely on: `afterStart`, `on_start` and `restoreTools`."""
