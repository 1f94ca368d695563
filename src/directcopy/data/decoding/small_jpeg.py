"""A short cut for thumbnail-sized JPEGs, on which Pillow spends most of its time in Python.

Probing and decoding a 32-pixel file is four times as fast. It takes only the plainest files.
Whatever it declines goes to Pillow, which gives the same pixels.
"""

from contextlib import suppress

import imagecodecs

from directcopy.data.decoding.picture import Header, Picture, picture

MAX_SIDE = 256  # larger ones gain more from Pillow's reduced decoding
_FRAMES = (0xC0, 0xC2)  # baseline, progressive
_HARMLESS = (0xC4, 0xDB, 0xDD, 0xE0, 0xE2, 0xFE)  # tables, JFIF, colour profile, comment
_SCAN = 0xDA


def probe(data: bytes) -> Header | None:
    """Read the header of a whole, small, 8-bit grey or YCbCr JPEG with no EXIF. Any other gives None."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    header, at = None, 2
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker = data[at + 1]
        if marker == _SCAN:
            return header
        if marker in _FRAMES and header is None:
            bits, bands = data[at + 4], data[at + 9]
            height, width = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
            if bits != 8 or bands not in (1, 3) or not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
                return None
            header = Header(width, height, bands, bands == 3, False)
        elif marker not in _HARMLESS:
            return None
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return None


def decode(data: bytes) -> Picture | None:
    """Decode a small, plain JPEG, or return None to leave the file to Pillow."""
    with suppress(RuntimeError, ValueError):
        return picture(imagecodecs.jpeg8_decode(data), rgb=True) if probe(data) else None
    return None
