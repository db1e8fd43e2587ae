"""What is in servers' process groups: how much memory, and which living processes."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.process_groups import living_members, memory, until_suspended
else:
    from mcpsup.platform.posix.process_groups import living_members, memory, until_suspended

__all__ = ["living_members", "memory", "until_suspended"]
