"""DICOM, through pydicom."""

from typing import BinaryIO

from directcopy.data.decoding.picture import Header, Picture, header, picture
from directcopy.data.items import Unreadable
from directcopy.errors import InputError, import_extra


class Dicom:
    """Grey values are in the modality's units, such as Hounsfield's, and brighter is always larger."""

    def __init__(self, file: BinaryIO) -> None:
        try:
            self._pydicom = import_extra("pydicom", "dicom", "reading it")
        except InputError as error:
            raise Unreadable(f"is DICOM, and {error}") from error
        file.seek(0)
        self._file, self._tags = file, self._pydicom.dcmread(file, stop_before_pixels=True)
        if "Rows" not in self._tags:
            raise Unreadable("is a DICOM file that holds no image")
        self._kind = self._tags.get("PhotometricInterpretation", "")
        self.planes = int(self._tags.get("NumberOfFrames") or 1)

    def size(self, plane: int) -> tuple[int, int]:
        return self._tags.Columns, self._tags.Rows

    def header(self) -> Header:
        grey = self._kind.startswith("MONOCHROME")
        deep = self._tags.BitsAllocated > 8 or (grey and self._line(0) != (1, 0))
        return header(*self.size(0), 1 if grey else 3, True, deep)

    def _line(self, plane: int) -> tuple[float, float]:
        """Slope and intercept. A file of many frames may keep them for each frame, or for all."""
        groups = [*self._tags.get("PerFrameFunctionalGroupsSequence", ())][plane : plane + 1]
        groups += self._tags.get("SharedFunctionalGroupsSequence", ())
        own = [each for group in groups for each in group.get("PixelValueTransformationSequence", ())]
        tags = (*own, self._tags)[0]
        return float(tags.get("RescaleSlope") or 1), float(tags.get("RescaleIntercept") or 0)

    def read(self, plane: int) -> Picture:
        self.header()
        tags, tools = self._tags, self._pydicom.pixels
        self._file.seek(0)
        # pydicom reads single frames in place, but not from a file that is deflated as a whole.
        source = (
            self._pydicom.dcmread(self._file) if tags.file_meta.TransferSyntaxUID.is_deflated else self._file
        )
        try:
            pixels = tools.pixel_array(source, index=plane)
        except RuntimeError as error:
            if "missing dependencies" not in str(error):
                raise
            raise Unreadable(
                f"is DICOM in {tags.file_meta.TransferSyntaxUID.name}, for which pydicom needs a plug-in. "
                "Run: pip install python-gdcm"
            ) from error
        if self._kind == "PALETTE COLOR":
            pixels = tools.apply_color_lut(pixels, tags)
        if not self._kind.startswith("MONOCHROME"):
            return picture(pixels, rgb=True)
        if self._kind == "MONOCHROME1":
            pixels = ~pixels if pixels.dtype.kind == "i" else 2**tags.BitsStored - 1 - pixels
        slope, intercept = self._line(plane)
        if (slope, intercept) != (1, 0) or pixels.dtype.kind != "u" or pixels.dtype.itemsize > 2:
            # As fractions of 65535, like the 16-bit files of the same scanner that need no rescaling.
            pixels = (pixels * slope + intercept) / 65535
        return picture(pixels, rgb=False)
