"""A square of a TIFF page, from only the tiles or strips that it touches."""

import math
from collections import OrderedDict
from typing import Any

import numpy as np

from directcopy.data.items import Unreadable
from directcopy.data.limits import check_dimensions

_KEPT_BYTES = 128_000_000  # of decoded segments: neighbouring squares share them, and a row shares its strips


class Regions:
    def __init__(self, handle: Any) -> None:
        self._handle, self._bytes = handle, 0
        self._kept: OrderedDict[tuple[int, int], np.ndarray | None] = OrderedDict()

    def read(self, page: Any, left: int, top: int, side: int) -> np.ndarray:
        """(H, W, samples). It ends where the page does."""
        form = page.keyframe
        apart, _, height, width, together = form.shaped
        right, bottom = min(left + side, width), min(top + side, height)
        found = np.zeros((bottom - top, right - left, apart, together), form.dtype)
        if form.is_final and not form.is_tiled:  # bare rows, often as one strip
            stored = form.dtype.newbyteorder(page.parent.byteorder)
            pixel = together * stored.itemsize
            for sample, y in np.ndindex(apart, bottom - top):
                start = page.dataoffsets[0] + ((sample * height + top + y) * width + left) * pixel
                row = np.frombuffer(self._bytes_at(start, (right - left) * pixel), stored)
                found[y, :, sample] = row.reshape(-1, together)
            return found.reshape(*found.shape[:2], -1)

        high, wide = (form.tilelength, form.tilewidth) if form.is_tiled else (form.rowsperstrip, width)
        check_dimensions(wide, high, together)
        down, across = math.ceil(height / high), math.ceil(width / wide)
        for sample in range(apart):
            for y in range(top - top % high, bottom, high):
                for x in range(left - left % wide, right, wide):
                    segment = self._segment(page, (sample * down + y // high) * across + x // wide)
                    if segment is None:  # a sparse file leaves out what is empty
                        continue
                    y0, y1, x0, x1 = max(y, top), min(y + high, bottom), max(x, left), min(x + wide, right)
                    own = segment[0, y0 - y : y1 - y, x0 - x : x1 - x]
                    found[y0 - top : y1 - top, x0 - left : x1 - left, sample] = own
        return found.reshape(*found.shape[:2], -1)

    def _bytes_at(self, start: int, count: int) -> bytes:
        self._handle.seek(start)
        if len(data := self._handle.read(count)) < count:
            raise Unreadable("is a truncated TIFF file")
        return data  # type: ignore[no-any-return]

    def _segment(self, page: Any, index: int) -> np.ndarray | None:
        key = start, count = page.dataoffsets[index], page.databytecounts[index]
        if key not in self._kept:
            while self._bytes > _KEPT_BYTES:
                self._bytes -= getattr(self._kept.popitem(last=False)[1], "nbytes", 0)
            tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
            data = self._bytes_at(start, count) if count else None
            self._kept[key] = page.keyframe.decode(data, index, **tables)[0]
            self._bytes += getattr(self._kept[key], "nbytes", 0)
        self._kept.move_to_end(key)
        return self._kept[key]
