"""Which way a file is decoded, given how its set is read."""

from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from PIL import Image

from ssl_trainers.datasets.cutting import Cut, cut
from ssl_trainers.datasets.decode import (
    Original,
    Region,
    Size,
    UnreadableImage,
    as_viewed,
    decode,
    fit,
)
from ssl_trainers.datasets.measurements import describe, is_array_file, read_values
from ssl_trainers.datasets.ranges import convert_range
from ssl_trainers.datasets.reading import PICTURES, Reading

Shape = tuple[int, int, int]  # height, width, channels


@dataclass(frozen=True)
class Decoder:
    size: Size
    bands: int = 3  # before any are chosen
    reading: Reading = PICTURES
    dtype: str = "uint8"

    def __post_init__(self) -> None:
        object.__setattr__(self, "reading", replace(self.reading, levels=()))  # the cache is raw

    @property
    def shape(self) -> Shape:
        return *self.size, len(self.reading.channels) or self.bands

    def __call__(self, file: IO[bytes], region: Region | None = None) -> tuple[Cut, Original]:
        image, original = (
            self._measured(file) if self.reading.is_measured else self._picture(file, region)
        )
        return cut(image, self.size, self.reading), original

    def _measured(self, file: IO[bytes]) -> tuple[np.ndarray, Original]:
        values, original = read_values(file)
        if (count := values.shape[-1]) != self.bands:
            raise UnreadableImage(
                f"{count} channel{'s' * (count > 1)}, where most have {self.bands}"
            )
        # Eight bits among deeper files are on another scale.
        is_alike = values.dtype != np.uint8 and np.can_cast(values.dtype, self.dtype)
        if values.dtype != self.dtype and not is_alike:
            raise UnreadableImage(f"{values.dtype}, where most are {self.dtype}")
        return values.astype(self.dtype, copy=False), original

    def _picture(self, file: IO[bytes], region: Region | None) -> tuple[np.ndarray, Original]:
        size = self.size if self.reading.fit == "scale" else None
        if is_array_file(file):
            values, original = read_values(file)
            picture = as_viewed(_as_picture(values, self.reading.image_range), self.bands)
            fitted = fit(picture, size, self.reading.stretch) if size else picture
            return np.atleast_3d(np.asarray(fitted)), original._replace(bands=0)
        try:
            image, original = decode(file, size, self.bands, self.reading.stretch, region)
        except UnreadableImage as error:
            raise _with_its_depth(error, file) from None
        if original.format == "TIFF" or original.mode.startswith("I"):
            stored = describe(file)
            original = original._replace(bands=stored.bands, dtype=stored.dtype)
        return image, original


def _as_picture(values: np.ndarray, image_range: str | None) -> Image.Image:
    if values.shape[-1] not in (1, 3):
        raise UnreadableImage(f"{values.shape[-1]} channels, where pictures have 1 or 3")
    if values.dtype != np.uint8:
        usual = "0->1" if values.dtype.kind == "f" else "0->255"
        white = 1 if values.dtype.kind == "f" else 255
        if not np.isfinite(values).all():
            raise UnreadableImage("NaN or infinite values")
        if not image_range and not 0 <= values.min() <= values.max() <= white:
            raise UnreadableImage(f"values outside 0 to {white}; give --image-range")
        values = convert_range(values, image_range or usual, "0->255")
    return Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)


def _with_its_depth(error: UnreadableImage, file: IO[bytes]) -> UnreadableImage:
    try:
        stored = describe(file)
    except UnreadableImage:
        return error
    if not stored.is_measured:
        return error
    return UnreadableImage(f"{stored.bands} channels of {stored.dtype}, where pictures are wanted")
