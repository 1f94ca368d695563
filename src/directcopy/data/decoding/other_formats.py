"""Naming the image formats that are not read, each with a way to convert it."""

import re

BIO_FORMATS = "convert it to OME-TIFF, as Bio-Formats' bfconvert and Fiji do"
_VOLUME = "save it as a TIFF stack, as Fiji and 3D Slicer do"
_MAP = "convert it to GeoTIFF, as gdal_translate and QGIS do"
_ARRAY = "save its images as TIFF or .npy"
_PICTURE = "export it as PNG or TIFF"

# The format's name, its suffixes, how its files begin, and the advice.
_FORMATS = [
    ("NIfTI", ".nii .nii.gz", rb".{344}n[+i]1\0|.{4}n[+i]2\0", _VOLUME),
    ("NRRD", ".nrrd .nhdr", rb"NRRD000", _VOLUME),
    ("MetaImage", ".mha .mhd", rb"ObjectType = Image", _VOLUME),
    ("MRC", ".mrc .mrcs", rb".{208}MAP ", _VOLUME),
    ("MINC or FreeSurfer", ".mnc .mgh .mgz", b"", _VOLUME),
    ("Nikon ND2", ".nd2", rb"\xda\xce\xbe\x0a", BIO_FORMATS),
    ("Leica", ".lif .lof .xlef", b"", BIO_FORMATS),
    ("Olympus", ".oib .oif .oir .ets", b"", BIO_FORMATS),
    ("Zeiss", ".zvi", b"", BIO_FORMATS),
    ("Imaris", ".ims", b"", BIO_FORMATS),
    ("DeltaVision", ".dv .r3d", b"", BIO_FORMATS),
    ("Gatan", ".dm3 .dm4", b"", BIO_FORMATS),
    ("Philips iSyntax", ".isyntax", b"", "convert it to OME-TIFF, as isyntax2raw and raw2ometiff do"),
    ("ECW", ".ecw", b"", _MAP),
    ("MrSID", ".sid", b"", _MAP),
    ("GDAL VRT", ".vrt", rb"\s*<VRTDataset", _MAP),
    ("GeoPackage", ".gpkg", b"", _MAP),
    (
        "ENVI, ERDAS or Analyze",
        ".img .bil .bsq .bip",
        b"",
        "convert it to TIFF, as gdal_translate or Fiji does",
    ),
    ("NITF", ".ntf .nitf", rb"NITF0", _MAP),
    ("NetCDF", ".nc .nc4", rb"CDF[\x01\x02\x05]", _MAP),
    ("HDF", ".h5 .hdf5 .hdf .he5", rb"\x89HDF\r\n", _ARRAY),
    ("MATLAB", ".mat", rb"MATLAB \d", _ARRAY),
    ("FITS", ".fits .fit .fts .fits.gz", rb"SIMPLE  =", _ARRAY),
    ("TFRecord", ".tfrecord .tfrecords", b"", _ARRAY),
    ("Photoshop", ".psd .psb", rb"8BPS", _PICTURE),
    ("GIMP", ".xcf", rb"gimp xcf", _PICTURE),
    ("OpenEXR", ".exr", rb"v/1\x01", _PICTURE),
    ("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", _PICTURE),
    ("Targa", ".tga", b"", _PICTURE),
    ("SVG", ".svg .svgz", b"", _PICTURE),
]


def reason_for(name: str, head: bytes = b"") -> str | None:
    """Say why a file is not read, if its name or its first bytes show a known format."""
    if head.startswith(b"version https://git-lfs"):
        return "is only a Git LFS pointer to its image: run `git lfs pull`"
    if re.search(r"\.zarr([/\\]|$)", name := name.lower()):
        return f"belongs to a Zarr store, which is not read: {_ARRAY}"
    for format, suffixes, start, advice in _FORMATS:
        if name.endswith(tuple(suffixes.split())) or (start and re.match(start, head, re.DOTALL)):
            return f"is in the {format} format, which is not read: {advice}"
    return None
