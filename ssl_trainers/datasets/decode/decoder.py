"""A decoder chooses between Pillow and the readers of raw values, and returns a file's tiles."""

from dataclasses import dataclass, replace
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from ssl_trainers.datasets.decode.formats.base import StoredValues, Window
from ssl_trainers.datasets.decode.formats.registry import MEDICAL, format_of
from ssl_trainers.datasets.decode.gaps import filled
from ssl_trainers.datasets.decode.measurements import read_header, read_stored, read_values
from ssl_trainers.datasets.decode.options import PICTURES, ReadOptions
from ssl_trainers.datasets.decode.pictures import (
    DecodeError,
    ImageHeader,
    Region,
    Size,
    decode,
    picture_pixels,
    require_within_limit,
)
from ssl_trainers.datasets.decode.ranges import convert_range
from ssl_trainers.datasets.decode.tiling import Tiles, make_tiles

Shape = tuple[int, int, int]  # height, width, channels
_WHITES = (255, 1023, 4095, 65535)  # cameras store 8, 10 or 12 bits in files of 16
_AFTER_FIRST_RELEASE = ("HEIF", "JPEG2000", *MEDICAL)


@dataclass(frozen=True)
class Decoder:
    """A decoder serves all files of a set. Its fields, by name, are part of the cache key."""

    size: Size
    bands: int = 3  # before any are chosen
    reading: ReadOptions = PICTURES
    dtype: str = "uint8"
    full_range: bool = False  # 16-bit pictures have white at 65,535, whatever bits they use

    def __post_init__(self) -> None:
        object.__setattr__(self, "reading", replace(self.reading, levels=()))  # the cache is raw

    @property
    def shape(self) -> Shape:
        return *self.size, len(self.reading.channels) or self.bands

    @property
    def decodes_whole(self) -> bool:
        """Tell whether a picture is held at its own size before it is cut or scaled."""
        return self.reading.fit != "scale" or self.reading.uncropped

    def __call__(self, file: IO[bytes], region: Region | None = None) -> tuple[Tiles, ImageHeader]:
        image, header, nodata = self._values(file, region)
        if self.reading.as_first_released and header.format in _AFTER_FIRST_RELEASE:
            raise DecodeError("not in a format that was read when the run began")
        return make_tiles(image, self.size, self.reading, nodata), header

    def original(self, file: IO[bytes]) -> np.ndarray:
        """Return [H, W, C] at the file's own size. The decoder must be one that `decodes_whole`."""
        image, _, nodata = self._values(file, None)
        return filled(image, nodata, self.reading.channels)[0][..., self.reading.kept]

    def _values(
        self, file: IO[bytes], region: Region | None
    ) -> tuple[np.ndarray, ImageHeader, float | None]:
        """Return the image, its header, and the value that marks its gaps."""
        if not self.reading.is_measured:
            return *self._picture(file, region), None
        values, header, nodata, *_ = read_values(file)
        if (count := values.shape[-1]) != self.bands:
            raise DecodeError(f"{count} channel{'s' * (count > 1)}, where most have {self.bands}")
        # Eight bits among deeper files are on another scale.
        is_alike = values.dtype != np.uint8 and np.can_cast(values.dtype, self.dtype)
        if values.dtype != self.dtype and not is_alike:
            raise DecodeError(f"{values.dtype}, where most are {self.dtype}")
        if nodata is not None and values.dtype.kind == "f":
            with np.errstate(over="ignore"):  # as it is stored, before the values are widened
                nodata = float(values.dtype.type(nodata))
        return values.astype(self.dtype, copy=False), header, nodata

    def _picture(self, file: IO[bytes], region: Region | None) -> tuple[np.ndarray, ImageHeader]:
        """Decode with Pillow, unless it would drop some of the file's bits or channels."""
        size = None if self.decodes_whole else self.size
        options = size, self.bands, self.reading.stretch, region, self.reading.interpolation
        if not (found := format_of(file)):
            image, header = decode(file, *options)
            if header.mode.startswith("I"):  # a deep PNM file
                header = header._replace(bands=1, dtype="int32")
            return image, header
        is_array, is_deep = found.name == "NPY", found.name == "PNG"
        stored, is_legacy = read_header(file), self.reading.as_first_released
        if not is_array:
            require_within_limit(stored.height, stored.width, size)
        if not is_array and (is_legacy or not (is_deep or stored.bands in (1, 3))):
            file.seek(0)
            try:
                image, header = decode(file, *options)
                return image, header._replace(bands=stored.bands, dtype=stored.dtype)
            except DecodeError:
                if is_legacy:
                    raise
        if is_legacy and is_array and not np.isfinite(read_values(file).values).all():
            raise DecodeError("NaN or infinite values")
        picture = _to_picture(read_stored(file, stored), self.reading.image_range, self.full_range)
        image, seen = picture_pixels(picture, *options)
        stored = stored._replace(height=seen.height, width=seen.width)
        if is_deep and not stored.bands:  # it has transparency
            stored = stored._replace(bands=3, dtype="uint16")
        return image, stored._replace(bands=0) if is_array else stored


def _to_picture(stored: StoredValues, image_range: str | None, full_range: bool) -> Image.Image:
    """Turn a file's values into a picture, which carries the file's orientation.

    White is the top of its window, or of the bits in use, or with `full_range` that of 16 bits.
    """
    values, alpha = stored.values, None
    if stored.header.format == "PNG" and values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], _as_bytes(values[..., -1:], _WHITES[-1:])
    if values.shape[-1] not in (1, 3):
        raise DecodeError(f"{values.shape[-1]} channels, where pictures have 1 or 3")
    if values.dtype == np.int8 and stored.header.format != "NPY":  # black is -128
        values = (values.astype(np.int16) + 128).astype(np.uint8)
    if values.dtype != np.uint8:
        values = filled(values, stored.nodata)[0]
        if stored.window:
            values = _through_window(values, stored.window)
        elif values.dtype.kind == "f" or stored.header.format == "NPY":
            values = _from_range(values, image_range)
        else:
            values = _as_bytes(values, _WHITES[-1:] if full_range else _WHITES)
    values = 255 - values if stored.is_inverted else values
    values = values if alpha is None else np.dstack([values, alpha])
    picture = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
    picture.getexif()[ExifTags.Base.Orientation] = stored.orientation
    return picture


def _through_window(values: np.ndarray, window: Window) -> np.ndarray:
    black, white = window
    return convert_range((values - black) / (white - black or 1), "0->1", "0->255")


def _as_bytes(values: np.ndarray, whites: tuple[int, ...]) -> np.ndarray:
    values = values.astype(np.promote_types(values.dtype, np.uint16), copy=False)
    if values.min() < 0 or (highest := int(values.max())) > whites[-1]:
        raise DecodeError(f"values outside 0 to {whites[-1]}")
    is_widened = not (values % 257).any()  # eight bits that were spread over 16, however dark
    white = whites[-1] if is_widened else min(white for white in whites if white >= highest)
    return np.rint(values * (255 / white)).astype(np.uint8)


def _from_range(values: np.ndarray, image_range: str | None) -> np.ndarray:
    white = 1 if values.dtype.kind == "f" else 255
    if not image_range and not 0 <= values.min() <= values.max() <= white:
        raise DecodeError(f"values outside 0 to {white}; give --image-range")
    return convert_range(values, image_range or f"0->{white}", "0->255")
