"""Finding where WebSocket messages begin and end in a client's bytes, without any I/O.

trio-websocket collects a message out of sight, and does not say how much of one it holds. So the
frames' headers (RFC 6455, section 5.2) are read here as well. Checking them is left to it.
"""

from typing import Final

_FRAMES_PER_SCAN: Final = 32
_FINAL: Final = 0x80
_CONTROL: Final = 0x08
_MASKED: Final = 0x80
_LENGTH_BYTES: Final = {126: 2, 127: 8}


class FrameScanner:
    """Measures the message that is arriving. Control frames, such as pings, are no part of it."""

    def __init__(self) -> None:
        self.payload_size = 0
        self.wire_size = 0  # with the frames' headers, so that empty frames count too
        self.is_complete = False
        self._header = b""  # of the current frame
        self._missing = 0  # bytes of that frame's payload

    def scan(self, data: memoryview) -> int:
        """Take bytes up to the end of a message, or of a few frames, and return how many."""
        if self.is_complete:
            self.payload_size, self.wire_size, self.is_complete = 0, 0, False
        offset, frames = 0, 0
        while offset < len(data) and frames < _FRAMES_PER_SCAN and not self.is_complete:
            if wanted := _header_size(self._header) - len(self._header):
                piece = data[offset : offset + wanted]
                self._header += piece
                taken, payload = len(piece), 0
                self._missing = _payload_size(self._header)
            else:
                taken = payload = min(self._missing, len(data) - offset)
                self._missing -= taken
            offset += taken
            if is_data := not self._header[0] & _CONTROL:
                self.payload_size += payload
                self.wire_size += taken
            if len(self._header) == _header_size(self._header) and not self._missing:
                self.is_complete = is_data and bool(self._header[0] & _FINAL)
                self._header = b""
                frames += 1
        return offset


def _header_size(header: bytes) -> int:
    """The size of the header that starts with these bytes, as far as they tell."""
    if len(header) < 2:
        return 2
    return 2 + _LENGTH_BYTES.get(header[1] & ~_MASKED, 0) + (4 if header[1] & _MASKED else 0)


def _payload_size(header: bytes) -> int:
    """It is right only once the header is whole."""
    length = header[1] & ~_MASKED if len(header) >= 2 else 0
    extra = _LENGTH_BYTES.get(length, 0)
    return int.from_bytes(header[2 : 2 + extra]) if extra else length
