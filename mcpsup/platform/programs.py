"""Finding the program that a command names, and the remedies for one that will not run."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.programs import (
        NOT_EXECUTABLE,
        PATH_OF_APPS,
        as_typed,
        find,
        is_path,
        remedy,
    )
else:
    from mcpsup.platform.posix.programs import (
        NOT_EXECUTABLE,
        PATH_OF_APPS,
        as_typed,
        find,
        is_path,
        remedy,
    )

__all__ = ["NOT_EXECUTABLE", "PATH_OF_APPS", "as_typed", "find", "is_path", "remedy"]
