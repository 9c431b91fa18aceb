"""A mask's file holds a class for each pixel, as an index or as a colour."""

from contextlib import AbstractContextManager
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ssl_trainers.datasets.decode.formats.registry import MEDICAL, format_of
from ssl_trainers.datasets.decode.formats.slices import SLICE
from ssl_trainers.datasets.decode.measurements import read_values
from ssl_trainers.datasets.decode.pictures import (
    DecodeError,
    Size,
    as_decode_error,
    large_pictures_allowed,
    opened_picture,
    require_within_limit,
)

MOST_VALUES = 255
_GREY = 0x010101  # times a level, this is its colour
_MOST_THIN_VALUES = 5  # Real classes, such as cracks, may be one pixel wide.
_EXAMINED_ROWS = 1024
_REMEDY = "Save it from the original as PNG, and resize it only by nearest neighbour"


class Mask(NamedTuple):
    codes: np.ndarray  # [H, W]: indices or, if `is_colour`, 0xRRGGBB
    counts: dict[int, int]  # of each code's pixels
    is_colour: bool
    palette: dict[int, int]  # the colour of each index, if the file states it

    def colour(self, code: int) -> int:
        return code if self.is_colour else self.palette.get(code, min(code, 255) * _GREY)


def decode_mask(file: IO[bytes]) -> Mask:
    """Read a palette's indices, never its colours. An RGB file of greys holds indices too."""
    with large_pictures_allowed(), _opened(file) as image:
        require_within_limit(image.height, image.width, None)
        if image.format in ("JPEG", "MPO"):
            raise DecodeError(f"it is a JPEG file, whose values are smeared. {_REMEDY}")
        ImageOps.exif_transpose(image, in_place=True)
        mask = _read(image)
    if len(mask.counts) > _MOST_THIN_VALUES and _is_smeared(mask.codes):
        raise DecodeError(f"its {len(mask.counts)} values are smeared along the edges. {_REMEDY}")
    return mask


def resized_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))


def _opened(file: IO[bytes]) -> AbstractContextManager[Image.Image]:
    if not (found := format_of(file)) or found.name not in (SLICE.name, *MEDICAL):
        return opened_picture(file)
    values = read_values(file).values
    with as_decode_error():
        return Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)


def _read(image: Image.Image) -> Mask:
    if image.mode in ("RGBA", "LA"):  # What was left unpainted is the background.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    mode = {"1": "L", "L": "L", "P": "P", "F": "F"}.get(image.mode, "RGB")
    mode = "I" if image.mode.startswith("I") else mode
    image = image if image.mode == mode else image.convert(mode)
    if len(found := image.getcolors(MOST_VALUES + 1) or ()) not in range(1, MOST_VALUES + 1):
        raise DecodeError(f"it has more than {MOST_VALUES} values, so they are smeared. {_REMEDY}")
    values: list = [value for _, value in found]
    counts = [count for count, _ in found]
    if mode == "RGB":
        if any(len(set(colour)) > 1 for colour in values):
            codes = np.frombuffer(image.tobytes("raw", "XRGB"), ">u4").reshape(image.size[::-1])
            colours = (int.from_bytes(bytes(colour)) for colour in values)
            return Mask(codes, dict(zip(colours, counts, strict=True)), True, {})
        image, values = image.getchannel(0), [colour[0] for colour in values]
    if not all(0 <= value < 2**16 and value == int(value) for value in values):
        raise DecodeError("its values are not whole numbers from 0 to 65,535, as classes are")
    indices, entries = list(map(int, values)), bytes(image.getpalette() or ())
    palette = {n: int.from_bytes(entries[3 * n : 3 * n + 3]) for n in indices if entries}
    return Mask(np.asarray(image), dict(zip(indices, counts, strict=True)), False, palette)


def _is_smeared(codes: np.ndarray) -> bool:
    """Interpolation leaves many values that nowhere fill a square of two by two pixels."""
    start = max(0, (len(codes) - _EXAMINED_ROWS) // 2)
    part = codes[start : start + _EXAMINED_ROWS]
    corner = part[1:, 1:]
    is_solid = (corner == part[:-1, 1:]) & (corner == part[1:, :-1]) & (corner == part[:-1, :-1])
    solid = len(np.unique(corner[is_solid]))
    return len(np.unique(part)) - solid > max(_MOST_THIN_VALUES, solid)
