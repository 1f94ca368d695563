"""The pixels that an encoder expects.

An encoder has one channel if all training images are grey, three if any is in colour, and otherwise as many
as the images have bands. Grey is repeated for colour, and colour becomes luma for one channel. Three bands
count as RGB if the file says so, or if they are an array of 8-bit values.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from directcopy.core.config.choices import Resize
from directcopy.core.errors import InputError


@dataclass(frozen=True)
class PixelFormat:
    """The channels that an encoder takes, and how images are scaled and resized for it.

    `ranges` holds, per channel, the values of a 16-bit or float image that become 0 and 255.
    16-bit values count as fractions of 65535 there, and floats as they are. It is None for 8-bit data.
    `resize` is how an image of other proportions comes to the encoder's size.
    """

    channels: int
    rgb: bool
    ranges: tuple[tuple[float, float], ...] | None = None
    resize: Resize = "squash"

    def __post_init__(self) -> None:
        if self.resize not in get_args(Resize):
            raise InputError(
                f"--resize cannot be {self.resize!r}. Choose from: {', '.join(get_args(Resize))}."
            )
        if self.channels < 1 or (self.rgb and self.channels != 3):
            raise ValueError(f"{self.channels} channels with rgb={self.rgb}")
        if self.ranges is not None and not (
            len(self.ranges) == self.channels
            and all(-math.inf < low < high < math.inf for low, high in self.ranges)
        ):
            raise ValueError("each channel needs a range from low to high")

    @classmethod
    def plain(cls, channels: int) -> "PixelFormat":
        """Return the format of ordinary 8-bit images."""
        return cls(channels, rgb=channels == 3)

    def as_rgb(self) -> "PixelFormat":
        """Return the format for a network that was made for colour, in which grey is repeated three times."""
        if self.channels == 3:
            return self
        if self.channels != 1:
            raise InputError(
                f"These images have {self.channels} bands, and a network made for colour takes one or "
                "three. Use `--init random`, or save three of the bands."
            )
        return PixelFormat(3, True, self.ranges and self.ranges * 3, self.resize)

    def to_dict(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"channels": self.channels, "rgb": self.rgb}
        if self.ranges is not None:  # left out, since TOML has no null
            stored["ranges"] = [list(pair) for pair in self.ranges]
        return stored if self.resize == "squash" else stored | {"resize": self.resize}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "PixelFormat":
        try:
            ranges = stored.get("ranges")
            pairs = None if ranges is None else tuple((float(low), float(high)) for low, high in ranges)
            return cls(int(stored["channels"]), bool(stored["rgb"]), pairs, stored.get("resize", "squash"))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The stored pixel format is damaged: {stored!r}. Copy the run again, or train it again."
            ) from error
