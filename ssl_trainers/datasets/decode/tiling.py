"""Tiling turns an image of any size and depth into one or more of a network's input size."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ssl_trainers.datasets.decode.gaps import filled
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError, Size, fit


class Tiles(NamedTuple):
    """Tiles are views of their image, so that a large one is never held twice."""

    image: np.ndarray  # [H, W, all its channels]
    size: Size
    corners: list[tuple[int, int]]  # top, left
    kept: list[int] | slice = slice(None)  # channels
    holes: int = 0  # tiles that were left out, because they hold nothing but gaps
    gaps: int = 0  # values that were filled

    def tile(self, number: int) -> np.ndarray:
        (top, left), (height, width) = self.corners[number], self.size
        return self.image[top : top + height, left : left + width][..., self.kept]


def make_tiles(
    image: np.ndarray, size: Size, reading: ReadOptions, nodata: float | None = None
) -> Tiles:
    """Fill the gaps, then scale, crop or tile. An image that is too small is always scaled."""
    kept = reading.kept
    count = len(set(reading.channels)) or image.shape[-1]
    image, gaps = filled(image, None if reading.as_first_released else nodata, reading.channels)
    total = 0 if gaps is None else int(gaps.sum())
    is_scaled = reading.fit == "scale" or image.shape[0] < size[0] or image.shape[1] < size[1]
    starts = (_starts(image.shape[n], size[n], reading.fit == "tile") for n in range(2))
    corners: list[Any] = [(0, 0)] if is_scaled else list(itertools.product(*starts))
    usable = corners
    if gaps is not None:
        height, width = gaps.shape if is_scaled else size
        tiles = (gaps[top : top + height, left : left + width] for top, left in corners)
        usable = [
            corner
            for corner, tile in zip(corners, tiles, strict=True)
            if (not tile.any() if reading.as_first_released else tile.min() < count)
        ]
        if not usable:
            raise DecodeError(f"NaN or nodata values: {total:,}")
    if is_scaled:
        scaled = resized(image[..., kept], size, reading.stretches, reading.interpolation)
        return Tiles(scaled, size, usable, gaps=total)
    return Tiles(image, size, usable, kept, len(corners) - len(usable), total)


def resized(
    image: np.ndarray, size: Size, stretch: bool = False, interpolation: str | None = None
) -> np.ndarray:
    """Resize [H, W, C] as pictures are resized, channel by channel, and keep its dtype."""
    if image.shape[:2] == size:
        return image
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0))
    values = np.dstack([np.asarray(fit(plane, size, stretch, interpolation)) for plane in planes])
    if interpolation == "bicubic" and image.dtype.kind in "iu":  # It overshoots at edges.
        values = values.astype(float).clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return rounded_to(image.dtype, values)


def rounded_to(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _starts(whole: int, side: int, tiled: bool) -> list[int]:
    """Return where tiles start. They overlap as little as it takes to reach from edge to edge."""
    if not tiled:
        return [(whole - side) // 2]
    return np.linspace(0, whole - side, math.ceil(whole / side)).round().astype(int).tolist()
