"""`outliers --masks`: scoring each image by its most unusual patch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from directcopy.core.files import PathLike
from directcopy.data import Data
from directcopy.data.raster import Rasters
from directcopy.tasks.context import Context
from directcopy.tasks.explore.outliers import Outliers, ranked
from directcopy.tasks.segment import anomalies
from directcopy.tasks.segment.folder import MaskFolder
from directcopy.tasks.segment.grid import checked_patch
from directcopy.tasks.segment.matching import match, settle_unstated_zooms, usual_size
from directcopy.tasks.segment.result_folder import open_folder
from directcopy.tasks.segment.segment import open_patches


def locate_faults(
    context: Context,
    data: Data,
    normal: Data,
    table: Path | None,
    out: PathLike,
    patch: Any,
    flags: Mapping[str, Any],
) -> Outliers:
    """Score each image against the `normal` ones, patch by patch, and write its masks in `out`."""
    from directcopy.tasks.segment import heat_maps  # matplotlib is slow to import

    patch = checked_patch(patch)
    with open_folder(context.outputs, out) as folder:
        collection = context.open(data, measure=False)
        good, patches = open_patches(context, context.open_other(normal, measure=False), flags, earlier=True)
        images = Rasters(collection, patches.format, context.strict)
        anomalies.require_same_bands(images, good)
        description = match(images, patches.description, "The detector")
        masks = MaskFolder(folder, images, heat_maps.NAMES, heat=True)
        detector = anomalies.FaultDetector(patches, good, patch)
        settle_unstated_zooms(
            images,
            description,
            usual_size(good.readable),
            lambda r: float(detector.heat(r).nanmedian().nan_to_num()),
        )
        results = heat_maps.write_faults(detector, masks, table)
    good.warn_of_skipped()
    images.warn_of_skipped()
    scores = np.array([result.score for result in results])
    return ranked(
        [result.path for result in results],
        scores,
        detector.threshold,
        {
            "mask": [result.files[0] for result in results],
            "heat": [result.files[2] for result in results],
            "pixels": np.array([result.pixels[1] for result in results]),
            "area": np.array(
                [(result.areas if result.unit else result.pixels)[1] for result in results], float
            ),
            "unit": [result.unit or "pixels" for result in results],
        },
        description.scale_fault(good.readable, collection),
    )
