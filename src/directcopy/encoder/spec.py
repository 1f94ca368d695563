"""What an encoder is, apart from its weights."""

from dataclasses import dataclass

from directcopy.core.config.choices import Precision
from directcopy.core.sizes import Size
from directcopy.data import PixelFormat


@dataclass(frozen=True)
class Spec:
    """Holds all that decides an encoder's vectors, apart from its weights. The encoder's file keeps it.

    Attributes:
        backbone: The network's name. Networks that are joined have a `+` between their names.
        size: The side of the square images that it takes, or else their (width, height).
        format: How an image's bands and values become pixels.
        mean, std: Standardise the pixels, band by band.
        pretrained: Whether its weights began as those of a published model.
        frozen_dim: An adapted encoder's vector is [frozen block | adapted block]. This many columns are the
            frozen model's own output, only shifted and scaled by one number. 0 if there is no such block.
        trained_dim: This many columns at the vector's end are two more blocks of equal width, from the
            networks that `adapt` trained on upright and on turned views. 0 if there are none.
        precision: How images are embedded. `auto` is the fastest way that agrees with float32.
    """

    backbone: str
    size: Size
    format: PixelFormat
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pretrained: bool = False
    frozen_dim: int = 0
    precision: Precision = "float32"
    trained_dim: int = 0

    @property
    def block_starts(self) -> tuple[int, ...]:
        """The columns at which a vector's later blocks begin. The trained ones count from the end."""
        return tuple(filter(None, (self.frozen_dim, -self.trained_dim, -self.trained_dim // 2)))
