"""What is in servers' process groups: how much memory, and which living processes."""

from mcpsup.platform.posix.process_groups import living_members, memory, until_suspended

__all__ = ["living_members", "memory", "until_suspended"]
