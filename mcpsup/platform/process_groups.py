"""What is in servers' process groups: which processes live, and whether one is suspended."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.process_groups import living_members, until_suspended
else:
    from mcpsup.platform.posix.process_groups import living_members, until_suspended

__all__ = ["living_members", "until_suspended"]
