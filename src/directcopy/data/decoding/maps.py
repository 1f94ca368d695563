"""GeoTIFF and JPEG 2000, through rasterio (GDAL), which knows their masks, depths and kinds of band."""

import weakref
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from directcopy.data.decoding.picture import (
    Box,
    Header,
    Picture,
    Reader,
    equal_to,
    on_white,
    picture,
    with_gaps,
)
from directcopy.data.decoding.side_files import side_no_data
from directcopy.data.items import Item

# GDAL would otherwise keep a twentieth of all memory, and open neighbouring files of any format.
_SETTINGS = {"GDAL_CACHEMAX": 128_000_000, "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_NUM_THREADS": 1}


class Map(Reader):
    """Reads a map through GDAL. `window`, if it is given, reads a box's stored values in GDAL's place."""

    def __init__(self, item: Item, file: BinaryIO, driver: str, rgb: bool, window: Any = None) -> None:
        self._window, self._sidecar, self._palette = window, None, None
        self._no_data = side_no_data(item)
        with rasterio.Env(**_SETTINGS):
            named = item.is_on_disk and item.file.isprintable()
            opener = None if named else partial(_FileForGdal, file)
            self.source = data = rasterio.open(item.file if named else "map", driver=driver, opener=opener)
            weakref.finalize(self, copy_context().run, data.close)  # rasterio keeps openers in the context
            if named and Path(mask := f"{item.file}.msk").exists():
                self._sidecar = rasterio.open(mask, driver="GTiff")
            last = data.colorinterp[-1]
            self._rgb = rgb or last == ColorInterp.palette
            self._alpha = last == ColorInterp.alpha and (driver != "GTiff" or self._is_transparency())
            self._masked = data.mask_flag_enums[0] in ([MaskFlags.per_dataset], [MaskFlags.nodata])
            self._bands, self._deep = data.count - self._alpha, data.dtypes[0] != "uint8"
            if last == ColorInterp.palette:
                colours = np.array([colour[:3] for colour in data.colormap(1).values()], np.uint8)
                self._palette = colours if np.ptp(colours, axis=1).any() else colours[:, :1]
                self._bands, self._deep = self._palette.shape[1], False

    def _is_transparency(self) -> bool:
        """Whether a band that is marked as alpha is that. Writers mark any fourth band so, even infrared."""
        data = self.source
        spots = [(data.width * x // 4, data.height * y // 4) for y in range(4) for x in range(4)]
        samples = (data.read(data.count, window=Window(*spot, 16, 16)) for spot in spots)
        return data.dtypes[0] == "uint8" and not any(((s > 0) & (s < 255)).mean() > 0.9 for s in samples)

    def header(self, plane: float) -> Header:
        return Header(self.source.width, self.source.height, self._bands, self._rgb, self._deep)

    def has_windows(self, plane: float) -> bool:
        return True

    def gaps(self, box: Box) -> np.ndarray | None:
        if not (self._sidecar or self._masked or self._no_data):
            return None
        with rasterio.Env(**_SETTINGS):
            has_mask = self._sidecar or self.source.mask_flag_enums[0] == [MaskFlags.per_dataset]
            if self._no_data and not has_mask:
                values = self.source.read(window=Window(*box)).transpose(1, 2, 0)
                return equal_to(values, self._no_data)[..., : self._bands]
            read = self._sidecar.read if self._sidecar else self.source.read_masks
            return read(window=Window(*box))[: self._bands].transpose(1, 2, 0) == 0

    def read(self, plane: float, box: Box | None) -> Picture:
        data, box = self.source, box or (0, 0, *self.size(0))
        if self._window:
            pixels = self._window(box)
        else:
            pixels = np.empty((box[3], box[2], data.count), data.dtypes[0])
            with rasterio.Env(**_SETTINGS):
                data.read(window=Window(*box), out=pixels.transpose(2, 0, 1))
        if self._palette is not None:
            pixels = self._palette[pixels[..., 0]]
        if self._alpha:
            stored = data.tags(data.count, "IMAGE_STRUCTURE")
            pixels = on_white(pixels, premultiplied=stored.get("ALPHA") == "PREMULTIPLIED")
        return picture(with_gaps(pixels, self.gaps(box)), self._rgb)


class _FileForGdal(nullcontext):
    """A file as rasterio reads it from within GDAL, where no exception may be raised."""

    def __init__(self, file: BinaryIO, name: str, mode: str = "rb") -> None:
        if name != "map":
            raise FileNotFoundError(name)
        super().__init__(self)
        self._file, self.seek, self.tell = file, file.seek, file.tell
        file.seek(0)

    def read(self, count: int) -> bytes:
        with suppress(OSError):
            return self._file.read(count)
        return b""
