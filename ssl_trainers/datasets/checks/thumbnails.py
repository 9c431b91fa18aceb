"""The checks on pixels work on small grey thumbnails, which they sample through Gaussians."""

import math
from collections.abc import Iterator

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import with_progress

SIDE = 32
PLACES = np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2  # of its pixels, from the centre
_VALUES_AT_ONCE = 1 << 21


def grey_blocks(images: ImageSet, description: str) -> Iterator[np.ndarray]:
    """Yield the means over the channels, as float32 [n, H, W] from 0 to 1."""
    channels = images.example_shape[-1]
    weights = np.full(channels, 1 / (channels * images.white), np.float32)
    starts = range(0, len(images), max(1, _VALUES_AT_ONCE // math.prod(images.example_shape)))
    for start in with_progress(starts, description, len(starts)):
        pixels = images.take(np.arange(start, min(start + starts.step, len(images))))
        yield (pixels.reshape(-1, channels) @ weights).reshape(pixels.shape[:-1])


def thumbnails_of(images: ImageSet) -> np.ndarray:
    """Return float16 [N, SIDE, SIDE]. Each is less its mean, so that faint detail survives."""
    down, across = (gaussians(PLACES * (n / SIDE), n / SIDE / 2, n) for n in images.size)
    found, start = np.empty((len(images), SIDE, SIDE), np.float16), 0
    for grey in grey_blocks(images, "Making thumbnails"):
        found[start : start + len(grey)] = (
            down @ (grey - grey.mean(axis=(1, 2), keepdims=True)) @ across.T
        )
        start += len(grey)
    return found


def gaussians(places: np.ndarray, deviation: float, side: int = SIDE) -> np.ndarray:
    """Return the weights [..., places, side] that blur a line, and sample it from its centre."""
    offsets = places[..., None] - (np.arange(side, dtype=np.float32) - (side - 1) / 2)
    # The limit keeps the weights from becoming denormal numbers, which are slow.
    weights = np.exp(np.maximum(np.square(offsets) * np.float32(-0.5 / deviation**2), -20))
    return weights / weights.sum(axis=-1, keepdims=True)


def sampled(images: np.ndarray, windows: np.ndarray, grid: np.ndarray, blur: float) -> np.ndarray:
    """Sample thumbnails on a square grid, which each window [4] scales and shifts along y and x."""
    down, across = (
        gaussians(windows[:, n, None] * grid + windows[:, n + 1, None], blur) for n in (0, 2)
    )
    return down @ images.astype(np.float32, copy=False) @ across.swapaxes(1, 2)
