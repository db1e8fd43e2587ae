"""A child process that leads its own group."""

from mcpsup.platform.posix.process import Process, run_detaching

__all__ = ["Process", "run_detaching"]
