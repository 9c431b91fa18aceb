"""From an image of any size and depth to one or more of the size that a network takes."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from ssl_trainers.datasets.decode import Size, UnreadableImage, fit
from ssl_trainers.datasets.reading import Reading


class Cut(NamedTuple):
    """The tiles stay in their image, so that a large one is never held twice."""

    image: np.ndarray  # [H, W, all its channels]
    size: Size
    corners: list[tuple[int, int]]  # top, left
    kept: list[int] | slice = slice(None)  # channels
    holes: int = 0  # tiles that were left out, because they are not finite

    def tile(self, number: int) -> np.ndarray:
        (top, left), (height, width) = self.corners[number], self.size
        return self.image[top : top + height, left : left + width][..., self.kept]


def cut(image: np.ndarray, size: Size, reading: Reading) -> Cut:
    """An image that is too small to crop or tile is enlarged."""
    kept = [channel - 1 for channel in reading.channels] or slice(None)
    if reading.fit == "scale" or image.shape[0] < size[0] or image.shape[1] < size[1]:
        _require_finite(chosen := image[..., kept])
        return Cut(resized(chosen, size, reading.stretch), size, [(0, 0)])
    starts = (_starts(image.shape[n], size[n], reading.fit == "tile") for n in range(2))
    whole = Cut(image, size, list(itertools.product(*starts)), kept)  # type: ignore[arg-type]
    if image.dtype.kind != "f":
        return whole
    corners = [c for number, c in enumerate(whole.corners) if np.isfinite(whole.tile(number)).all()]
    if not corners:
        _require_finite(image[..., kept])
    return whole._replace(corners=corners, holes=len(whole.corners) - len(corners))


def resized(image: np.ndarray, size: Size, stretch: bool = False) -> np.ndarray:
    """As pictures are, and in the same type."""
    if image.shape[:2] == size:
        return image
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0))
    return rounded_to(
        image.dtype, np.dstack([np.asarray(fit(plane, size, stretch)) for plane in planes])
    )


def rounded_to(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def _starts(whole: int, side: int, tiled: bool) -> list[int]:
    """Tiles overlap as little as it takes to reach from edge to edge."""
    if not tiled:
        return [(whole - side) // 2]
    return np.linspace(0, whole - side, math.ceil(whole / side)).round().astype(int).tolist()


def _require_finite(values: np.ndarray) -> None:
    if values.dtype.kind == "f" and (count := np.count_nonzero(~np.isfinite(values))):
        raise UnreadableImage(f"NaN or infinite values: {count:,}")
