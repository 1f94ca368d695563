"""`outliers --masks`: scoring each image by its most unusual patch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core.files import PathLike, user_path
from directcopy.data import Data
from directcopy.data.raster import Rasters
from directcopy.tasks.context import Context
from directcopy.tasks.drawing.mask_files import ResultFolder
from directcopy.tasks.explore.outliers import Outliers, ranked
from directcopy.tasks.segment import anomalies
from directcopy.tasks.segment.grid import checked_patch
from directcopy.tasks.segment.segment import in_one_process, open_patches


def locate_faults(
    context: Context,
    data: Data,
    normal: Data,
    table: Path | None,
    out: PathLike,
    patch: Any,
    flags: Mapping[str, Any],
) -> Outliers:
    """`outliers`, patch by patch."""
    context, folder, patch = in_one_process(context), ResultFolder(user_path(out)), checked_patch(patch)
    collection = folder.without_results(context.open(data, table))
    good, patches = open_patches(
        context, folder.without_results(context.open_other(normal, table)), flags, True
    )
    images = Rasters(collection, patches.format, context.strict)
    anomalies.require_same_bands(images, good)
    from directcopy.tasks.segment import heat_maps  # matplotlib is slow to import

    files = heat_maps.files_for(images, folder)
    detector = anomalies.FaultDetector(patches, good, patch)
    found = heat_maps.write_faults(detector, images, folder, files)
    for each in (good, images):
        each.warn_of_skipped()
    scores, pixels, areas = map(np.array, zip(*found.values(), strict=True))
    units = [raster.placement.unit for raster in found]
    return ranked(
        [raster.name for raster in found],
        scores,
        detector.threshold,
        {
            "mask": [files[raster][0] for raster in found],
            "heat": [files[raster][1] for raster in found],
            "pixels": pixels,
            "area": np.where(np.isnan(areas), pixels, areas),
            "unit": [unit or "pixels" for unit in units],
        },
    )
