"""On Windows an append is a seek and a write, so two servers could overwrite each other's lines."""

import msvcrt
import os
import time


def lock(file):
    """Until it is closed. The byte is far past its end, so no reader is kept out."""
    os.lseek(file.fileno(), 2**30, os.SEEK_SET)
    while True:
        try:
            return msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except OSError:  # Wine gives no number for it
            time.sleep(0.001)
