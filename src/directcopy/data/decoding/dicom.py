"""DICOM, through pydicom. The module is also a pydicom plug-in, which decompresses with imagecodecs."""

from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid

from directcopy.data.decoding.files import module
from directcopy.data.decoding.picture import Box, Header, Picture, Reader, picture, stitched, with_gaps
from directcopy.data.items import Item, Unreadable

_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
_PLAIN: dict[Any, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def open_dicom(item: Item, file: BinaryIO) -> Reader:
    """Open a scan or a slide. A slide whose tiles do not come row by row is left to OpenSlide."""
    if "TotalPixelMatrixColumns" not in (scan := Scan(file)).source:
        return scan
    if (flavour := (*scan.source.get("ImageType", ()), "", "", "")[2]) in ("LABEL", "OVERVIEW", "THUMBNAIL"):
        raise Unreadable(f"is the {flavour.lower()} of a slide, and not its tissue")
    if "RESAMPLED" in scan.source.get("ImageType", ()):
        raise Unreadable("is a reduced copy of a slide, which is read from the file of its finest level")
    if scan.source.get("DimensionOrganizationType") == "TILED_FULL" or scan.planes == 1:
        return _TiledScan(scan)
    return module("slides").Slide(item)


class Scan(Reader):
    """Reads a scan. Grey values are in the modality's units, such as Hounsfield's, and brighter is larger."""

    def __init__(self, file: BinaryIO) -> None:
        self.source = tags = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if "Rows" not in tags:
            raise Unreadable("is a DICOM file that holds no image")
        self._pixels: Any = file
        # pydicom reads single frames in place, but not if the file is deflated or lacks its header.
        if not (syntax := tags.file_meta.get("TransferSyntaxUID")) or syntax.is_deflated:
            file.seek(0)
            self._pixels = pydicom.dcmread(file, force=True)
            self._pixels.file_meta.TransferSyntaxUID = _PLAIN[tags.original_encoding]
        self._kind = tags.get("PhotometricInterpretation", "")
        self.planes = int(tags.get("NumberOfFrames") or 1)

    def header(self, plane: float) -> Header:
        grey = self._kind.startswith("MONOCHROME")
        deep = self.source.BitsAllocated > 8 or (grey and self._rescaling(0) != (1, 0))
        return Header(self.source.Columns, self.source.Rows, 1 if grey else 3, True, deep)

    def _rescaling(self, plane: int) -> tuple[float, float]:
        """Return a frame's slope and intercept, which a file may keep for each frame or for all."""
        groups = [*self.source.get("PerFrameFunctionalGroupsSequence", ())[plane : plane + 1]]
        groups += self.source.get("SharedFunctionalGroupsSequence", ())
        nested = [entry for group in groups for entry in group.get("PixelValueTransformationSequence", ())]
        tags = (*nested, self.source)[0]
        return float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)

    def read(self, plane: Any, box: Box | None) -> Picture:
        tags, gaps = self.source, None
        pixels = pydicom.pixels.pixel_array(self._pixels, index=plane)
        if self._kind == "PALETTE COLOR":
            pixels = pydicom.pixels.apply_color_lut(pixels, tags)
        if not self._kind.startswith("MONOCHROME"):
            return picture(pixels, rgb=True)
        if isinstance(padding := tags.get("PixelPaddingValue"), int):
            ends = np.array([padding, tags.get("PixelPaddingRangeLimit", padding)]).astype(pixels.dtype)
            gaps = ((pixels >= ends.min()) & (pixels <= ends.max()))[..., None]
        if self._kind == "MONOCHROME1":
            pixels = ~pixels if pixels.dtype.kind == "i" else 2**tags.BitsStored - 1 - pixels
        slope, intercept = self._rescaling(plane)
        if (slope, intercept) != (1, 0) or pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
            # As fractions of 65535, like the 16-bit files of the same scanner that need no rescaling.
            pixels = (pixels * slope + intercept) / 65535
        return picture(with_gaps(pixels[..., None], gaps), rgb=False)


class _TiledScan(Reader):
    def __init__(self, scan: Scan) -> None:
        self.source = scan.source
        self._size = scan.source.TotalPixelMatrixColumns, scan.source.TotalPixelMatrixRows
        self._frame, self._tile = scan.header(0), lru_cache(512)(lambda at: scan.read(at, None).pixels)
        self._across, self._down = (-(-self._size[axis] // self._frame[axis]) for axis in (0, 1))
        self.planes = max(1, scan.planes // (self._across * self._down))

    def header(self, plane: float) -> Header:
        return self._frame._replace(width=self._size[0], height=self._size[1])

    def has_windows(self, plane: float) -> bool:
        return True

    def read(self, plane: Any, box: Box | None) -> Picture:
        def tile(row: int, column: int) -> np.ndarray:
            return self._tile((plane * self._down + row) * self._across + column)

        return picture(stitched(box or (0, 0, *self._size), *self._frame[:2], tile), rgb=True)


def is_available(syntax: str) -> bool:
    return True


def decompress(data: bytes, runner: Any) -> bytes:
    """Decompress a frame to its stored values. pydicom then converts their colours and signs."""
    if runner.transfer_syntax in uid.JPEGTransferSyntaxes:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        pixels = imagecodecs.jpeg2k_decode(data)
    runner.set_options(bits_allocated=8 * pixels.itemsize, planar_configuration=0)
    return pixels.tobytes()


for _syntax in _SYNTAXES:
    with suppress(NotImplementedError):
        pydicom.pixels.get_decoder(_syntax).add_plugin("directcopy", (__name__, "decompress"))
