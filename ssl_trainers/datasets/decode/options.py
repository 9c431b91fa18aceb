"""These options say how files and arrays become the pixels that a network sees."""

from dataclasses import dataclass
from typing import Literal

from ssl_trainers.datasets.decode.formats.base import Stacks
from ssl_trainers.utils.errors import UserError

PixelKind = Literal["picture", "measured"]
Fit = Literal["scale", "crop", "tile"]
Interpolation = Literal["bilinear", "bicubic"]


@dataclass(frozen=True)
class ReadOptions:
    """Options that are None or empty are chosen from the data. Their names are in cache keys."""

    pixels: PixelKind | None = None
    fit: Fit | None = None
    stretch: bool = False  # when scaling, ignore the proportions
    channels: tuple[int, ...] = ()  # those that are kept, counted from 1
    levels: tuple[float, ...] = ()  # of measurements: each channel's low, then its high
    image_range: str | None = None  # of pictures that are held as floats
    stacks: Stacks | None = None  # what the pages of TIFF files and NIfTI's fourth axis are
    image_key: str | None = None  # the column of a Parquet file that holds the images
    label_key: str | None = None  # and that of their classes
    uncropped: bool = False  # every pixel has a target, so none may be cut off
    # The first release left out NaN, ignored nodata, left TIFF pictures to Pillow, and knew
    # fewer formats.
    as_first_released: bool = False
    interpolation: Interpolation | None = None  # None is bilinear

    @property
    def is_measured(self) -> bool:
        return self.pixels == "measured"

    @property
    def stretches(self) -> bool:
        return self.stretch or self.uncropped

    @property
    def kept(self) -> list[int] | slice:
        """Return the index that picks `channels` from an array's last axis."""
        return [channel - 1 for channel in self.channels] or slice(None)

    def channel_count(self, count: int, source: str) -> int:
        """Return how many of `count` channels remain, and refuse a channel that is not there."""
        if max(self.channels, default=0) > count:
            raise UserError(
                f"--image-channels names channel {max(self.channels)}, but {source} has {count}. "
                "Count from 1."
            )
        return len(self.channels) or count


AUTOMATIC = ReadOptions()
PICTURES = ReadOptions("picture", "scale")
