"""An image of any size is segmented through windows, which overlap and are blended.

Only two rows of windows are held at once, and the blend is made in bands of a bounded size.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.decode.tiling import resized
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.preprocess.resample import resize_matrix
from ssl_trainers.tasks.base import Model
from ssl_trainers.utils.console import log, quietly, with_progress

_OVERLAP = 0.2  # of a window's side, at least
_LEEWAY = 1.5  # An image is taken whole up to so many times the sides of the largest in training.
_VALUES_AT_ONCE = 2**24


class Window(NamedTuple):
    top: int
    left: int
    size: Size
    whole: Size  # its image's


def window_info(images: ImageSet) -> dict[str, Any]:
    """Return the pixels that a network input covers in training, and the most that it may."""
    if images.reading.fit == "tile":
        return {"window": list(images.size), "largest": sorted(images.size)}
    sizes = images.original_sizes
    largest = _LEEWAY * np.sort(sizes, axis=1).max(axis=0)
    return {
        "window": np.median(sizes, axis=0).astype(int).tolist(),
        "largest": largest.astype(int).tolist(),
    }


def segment(model: Model, images: ImageSet, data: DataInfo) -> Iterator[np.ndarray]:
    """Yield uint8 class numbers [H, W] for each image. `model` gives [n, h, w, classes]."""
    sizes = (tuple(size) for size in images.original_sizes.tolist())
    layouts = [_windows(size, data, images.reading.stretch) for size in sizes]
    if data.fit != "tile" and (large := sum(len(windows) > 1 for windows in layouts)):
        log.info(
            f"Images that are larger than those of training ({large:,}) are cut into windows of "
            "that size. If they are merely sharper, give --stretch."
        )
    count = sum(map(len, layouts))
    found = iter(with_progress(_probabilities(model, images, layouts, data), "Segmenting", count))
    for windows in layouts:
        yield _blended(zip(windows, found, strict=False), windows[0].whole)
    next(found, None)  # This ends the progress bar.


def _windows(whole: Size, data: DataInfo, is_stretched: bool) -> list[Window]:
    size = whole
    if not is_stretched and np.greater(sorted(whole), data.target_info["largest"]).any():
        size = tuple(np.minimum(whole, data.target_info["window"]).tolist())
    starts = (
        np.linspace(0, length - side, 1 + math.ceil((length - side) / (side * (1 - _OVERLAP))))
        for length, side in zip(whole, size, strict=True)
    )
    return [Window(round(top), round(left), size, whole) for top, left in product(*starts)]


def _probabilities(
    model: Model, images: ImageSet, layouts: list[list[Window]], data: DataInfo
) -> Iterator[np.ndarray]:
    """Windows of several images share a call of the model, which works in batches."""

    def inputs() -> Iterator[np.ndarray]:
        for position, windows in enumerate(layouts):
            if len(windows) == 1 and not images.is_excerpted:
                yield images.raw(np.array([position]))[0]
                continue
            image = images.original(position)
            for top, left, (height, width), _ in windows:
                window = image[top : top + height, left : left + width]
                yield resized(window, images.size, True, images.reading.interpolation)

    values = math.prod(images.size) * len(data.target_info["names"])
    at_once, waiting = 4 * int(np.clip(_VALUES_AT_ONCE // (4 * values), 1, 32)), inputs()
    while batch := list(islice(waiting, at_once)):
        with quietly():
            probabilities = model(images.like(np.stack(batch)))
        yield from probabilities


def _blended(found: Iterator[tuple[Window, np.ndarray]], whole: Size) -> np.ndarray:
    """Windows come row by row, so all pixels above a window's top are complete when it comes."""
    mask, done = np.empty(whole, np.uint8), 0
    held: list[tuple[Window, np.ndarray]] = []

    def finish(end: int) -> None:
        classes = held[0][1].shape[-1]
        for start in range(done, end, step := max(1, _VALUES_AT_ONCE // (whole[1] * classes))):
            band = np.zeros((min(step, end - start), whole[1], classes), np.float32)
            for window, probabilities in held:
                _add(band, start, window, probabilities)
            mask[start : start + len(band)] = band.argmax(axis=-1)

    for window, probabilities in found:
        if window.top > done:
            finish(window.top)
            done = window.top
            held = [pair for pair in held if pair[0].top + pair[0].size[0] > done]
        held.append((window, probabilities.astype(np.float16)))
    finish(whole[0])
    return mask


def _add(band: np.ndarray, start: int, window: Window, probabilities: np.ndarray) -> None:
    """Resize a window's probabilities into the rows from `start`. They fade towards its edges."""
    top, left, (height, width), _ = window
    first, end = max(start, top), min(start + len(band), top + height)
    if first < end:
        rows, columns = map(_faded_resize, probabilities.shape[:2], window.size)
        tall = np.tensordot(rows[first - top : end - top], probabilities.astype(np.float32), 1)
        band[first - start : end - start, left : left + width] += columns @ tall


@lru_cache(maxsize=8)
def _faded_resize(old: int, new: int) -> np.ndarray:
    from_edge = np.minimum(np.arange(new), np.arange(new)[::-1]) + 0.5
    return (
        resize_matrix(old, new)
        * np.minimum(from_edge / (_OVERLAP * new), 1, dtype=np.float32)[:, None]
    )
