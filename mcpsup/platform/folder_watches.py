"""What the system's own file events can do."""

import sys
from typing import Final

# FSEvents reports all that happens below a folder, which for `/` or a home folder is most of the
# disk. watchdog looks at each event before it drops it, and drops those of new subfolders too.
CAN_BE_SHALLOW: Final = sys.platform != "darwin"
