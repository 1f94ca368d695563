"""Sources -> items -> pictures, and a pixel cache for training. NumPy only: nothing here imports torch."""

from directcopy.core.files import cache_folder
from directcopy.data.collection import Collection
from directcopy.data.pixel_format import PixelFormat
from directcopy.data.pixels import Pixels, Skipped, load_pixels
from directcopy.data.preprocess import prepare, read_image
from directcopy.data.reading import ReadFlags, ReadOptions
from directcopy.data.sources import Data, open_collection, read_data
from directcopy.data.surveys import Survey, survey

__all__ = [
    "Collection",
    "Data",
    "PixelFormat",
    "Pixels",
    "ReadFlags",
    "ReadOptions",
    "Skipped",
    "Survey",
    "cache_folder",
    "load_pixels",
    "open_collection",
    "prepare",
    "read_data",
    "read_image",
    "survey",
]
