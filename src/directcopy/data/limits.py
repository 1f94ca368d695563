"""The sizes that are refused before memory or disk is spent on them. docs/data.md has the same numbers."""

from directcopy.data.items import Unreadable

MAX_PIXELS = 250_000_000
MAX_VALUES = 1_000_000_000  # pixels × bands
MAX_BANDS = 512
MIN_TILE, MAX_TILE = 8, 8192
MAX_PARTS = 2_000_000  # tiles, planes and frames

MAX_UNPACKED_BYTES = 2 * 10**12
MAX_MEMBERS = 20_000_000
MAX_DEPTH = 100  # of folders in an archive
# Images shrink a few times in an archive. Only padding shrinks hundreds of times.
MAX_EXPANSION = 500
ALWAYS_UNPACKED_BYTES = 10**9


def check_dimensions(width: int, height: int, bands: int) -> None:
    if min(width, height, bands) < 1:
        raise Unreadable("holds no pixels")
    if bands > MAX_BANDS:
        raise Unreadable(f"has {bands:,} bands, over the limit of {MAX_BANDS}: keep fewer")
    if width * height > MAX_PIXELS:
        raise Unreadable(f"is {width}×{height}, over the limit of {MAX_PIXELS:,} pixels: give --tile")
    if width * height * bands > MAX_VALUES:
        raise Unreadable(f"is {width}×{height}×{bands}, over the limit of {MAX_VALUES:,} values: give --tile")
