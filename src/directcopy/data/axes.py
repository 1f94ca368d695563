"""Which axis of an array is which. Files and arrays in memory all go by these two functions.

`bands` is the number that the encoder takes, where there is an encoder.
"""

Shape = tuple[int, ...]

FEW = 4  # an axis no longer than this is taken for the bands


def is_one_image(shape: Shape, bands: int | None = None) -> bool:
    """Whether an array is (H, W), (H, W, C) or (C, H, W), and not a stack: (N, H, W) or four axes."""
    if len(shape) != 3:
        return len(shape) == 2
    first, middle, last = shape
    return last <= FEW or first == middle > last or last == bands or (first == bands and 1 < first < last)


def band_order(shape: Shape, bands: int | None = None) -> tuple[int, int, int]:
    """The transposition that gives one image's three axes as (H, W, C)."""
    first, middle, last = shape
    if bands in (first, last):
        bands_last = last == bands
    elif min(first, last) > FEW and first != last and middle in (first, last):  # a square of many bands
        bands_last = first == middle
    else:
        bands_last = first >= last or last in (1, 3)
    return (0, 1, 2) if bands_last else (1, 2, 0)


def doubt(shape: Shape, bands: int | None = None) -> str | None:
    """Why the two rules cannot be trusted with an array of this shape, and what to give instead."""
    if len(shape) in (3, 4) and shape[-3] == shape[-1] == 3 and shape[-2] > FEW:
        return "its bands could be the first axis or the last. Give PIL images instead"
    if len(shape) == 3 and bands is None and shape[0] == 3 and not is_one_image(shape):
        return (
            "it could be one colour image or three grey ones. Give array[None] for the first, "
            "or array[..., None] for the second"
        )
    return None
