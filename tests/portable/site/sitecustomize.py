"""Python runs this at its start when this folder is on PYTHONPATH, in child processes too."""

import macos_imitation

macos_imitation.install()
