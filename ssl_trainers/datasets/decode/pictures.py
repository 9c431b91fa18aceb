"""Files that hold bare numbers, or that Pillow cannot decode, as 8-bit pictures."""

from typing import IO

import numpy as np
from PIL import ExifTags, Image

from ssl_trainers.datasets.decode.gaps import filled
from ssl_trainers.datasets.decode.measurements import read_stored
from ssl_trainers.datasets.decode.pillow import UnreadableImage
from ssl_trainers.datasets.decode.ranges import convert_range

_WHITES = (255, 1023, 4095, 65535)  # cameras store 8, 10 or 12 bits in files of 16


def picture_of(file: IO[bytes], image_range: str | None, full_range: bool) -> Image.Image:
    """Turn a TIFF, PNG or NumPy file into a picture, which carries the file's orientation.

    White is the top of the bits in use, or with `full_range` always that of 16 bits.
    """
    stored = read_stored(file)
    values, alpha = stored.values, None
    if stored.original.format == "PNG" and values.shape[-1] in (2, 4):
        values, alpha = values[..., :-1], _as_bytes(values[..., -1:], _WHITES[-1:])
    if values.shape[-1] not in (1, 3):
        raise UnreadableImage(f"{values.shape[-1]} channels, where pictures have 1 or 3")
    if values.dtype == np.int8 and stored.original.format == "TIFF":  # black is -128
        values = (values.astype(np.int16) + 128).astype(np.uint8)
    if values.dtype != np.uint8:
        values = filled(values, stored.nodata)[0]
        if values.dtype.kind == "f" or stored.original.format == "NPY":
            values = _from_range(values, image_range)
        else:
            values = _as_bytes(values, _WHITES[-1:] if full_range else _WHITES)
    values = 255 - values if stored.is_inverted else values
    values = values if alpha is None else np.dstack([values, alpha])
    picture = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
    picture.getexif()[ExifTags.Base.Orientation] = stored.orientation
    return picture


def _as_bytes(values: np.ndarray, whites: tuple[int, ...]) -> np.ndarray:
    values = values.astype(np.promote_types(values.dtype, np.uint16), copy=False)
    if values.min() < 0 or (highest := int(values.max())) > whites[-1]:
        raise UnreadableImage(f"values outside 0 to {whites[-1]}")
    is_widened = not (values % 257).any()  # eight bits that were spread over 16, however dark
    white = whites[-1] if is_widened else min(white for white in whites if white >= highest)
    return np.rint(values * (255 / white)).astype(np.uint8)


def _from_range(values: np.ndarray, image_range: str | None) -> np.ndarray:
    white = 1 if values.dtype.kind == "f" else 255
    if not image_range and not 0 <= values.min() <= values.max() <= white:
        raise UnreadableImage(f"values outside 0 to {white}; give --image-range")
    return convert_range(values, image_range or f"0->{white}", "0->255")
