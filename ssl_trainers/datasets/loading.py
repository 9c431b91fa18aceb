"""Open what --data names as an ImageSet, cached if it fits and streamed if not."""

import math
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ssl_trainers.console import log
from ssl_trainers.datasets.arrays import read_npz, reshaped
from ssl_trainers.datasets.cache import cache_folder
from ssl_trainers.datasets.decode import Size
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.listing import NO_CLASS, Listing
from ssl_trainers.datasets.sources import list_source
from ssl_trainers.datasets.stream import StreamedPixels
from ssl_trainers.datasets.survey import Shape, Survey, is_surveyed, survey, typical_size
from ssl_trainers.errors import UserError, first_few
from ssl_trainers.files import PathLike

DEFAULT_CACHE_GB = 8.0
_LARGEST_DEFAULT_SIDE = 64  # what a laptop trains on in minutes
_SMALLEST_DEFAULT_SIDE = 16
_TOLERATED_FILES, _TOLERATED_SHARE = 10, 0.05


def is_npz(source: str) -> bool:
    return source.lower().endswith(".npz")


def open_images(
    source: PathLike,
    size: Size | None = None,
    *,
    channels: int | None = None,
    choose_side: Callable[[int], int] = int,
    image_root: PathLike | None = None,
    cache_gb: float = DEFAULT_CACHE_GB,
    stretch: bool = False,
) -> ImageSet:
    """Without a `size`, images become squares of their typical short side, within limits."""
    source = os.fspath(source)
    if is_npz(source):
        images, classes = read_npz(Path(source))
        size = size or default_size(images.shape[1:3], choose_side)
        return array_set(source, images, classes, (*size, channels or images.shape[-1]), stretch)
    if channels not in (None, 1, 3):
        raise UserError(f"The run takes {channels} channels, which files lack. Give an .npz file.")
    listing = replace(list_source(source, image_root), stretch=stretch)
    shape = (*(size or default_size(typical_size(listing), choose_side)), channels or 3)
    return open_listing(source, listing, shape, cache_gb)


def open_listing(source: str, listing: Listing, shape: Shape, cache_gb: float) -> ImageSet:
    found = survey(source, listing, shape if _fits(source, listing, shape, cache_gb) else None)
    image_set = file_set(source, listing, found, shape)
    report_skipped(source, image_set.skipped, len(set(listing.names)))
    return image_set


def native_shape(source: PathLike, image_root: PathLike | None = None) -> Shape:
    """The typical height, width and channels of the images as they are stored."""
    source = os.fspath(source)
    if is_npz(source):
        _, height, width, channels = read_npz(Path(source))[0].shape
        return height, width, channels
    return *(typical_size(list_source(source, image_root)) or default_size(None)), 3


def default_size(typical: Sequence[int] | None, choose_side: Callable[[int], int] = int) -> Size:
    side = min(typical) if typical else _LARGEST_DEFAULT_SIDE
    side = choose_side(min(max(side, _SMALLEST_DEFAULT_SIDE), _LARGEST_DEFAULT_SIDE))
    return side, side


def array_set(
    source: str, images: np.ndarray, classes: Sequence[str], shape: Shape, stretch: bool = False
) -> ImageSet:
    return ImageSet(
        source,
        reshaped(images, shape[:2], shape[2], source, stretch),
        [str(row) for row in range(len(images))],
        np.array([zlib.crc32(image.tobytes()) for image in images], np.uint32),
        np.arange(len(images)),
        *number_classes(classes),
    )


def file_set(source: str, listing: Listing, found: Survey, shape: Shape) -> ImageSet:
    rows = np.delete(np.arange(len(listing.names)), list(found.problems))
    return ImageSet(
        source,
        StreamedPixels(listing, found.checksums, shape) if found.pixels is None else found.pixels,
        listing.names,
        found.checksums,
        rows,
        *number_classes([listing.classes[row] for row in rows.tolist()]),
        skipped={listing.names[row]: reason for row, reason in found.problems.items()},
    )


def _fits(source: str, listing: Listing, shape: Shape, cache_gb: float) -> bool:
    needed = len(listing.names) * math.prod(shape)
    if needed > cache_gb * 1e9:
        return False
    return (
        is_surveyed(source, listing, shape) or needed < shutil.disk_usage(cache_folder()).free / 2
    )


def number_classes(per_image: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    # Numbers in their own order, so that class 10 follows class 9.
    classes = sorted(
        set(per_image) - {NO_CLASS},
        key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name),
    )
    spellings = Counter(name.casefold() for name in classes)
    if twins := [name for name in classes if spellings[name.casefold()] > 1]:
        log.warning(f"These differ only in letter case, yet count as classes: {first_few(twins)}.")
    numbers = {NO_CLASS: UNLABELLED} | {name: number for number, name in enumerate(classes)}
    return np.array([numbers[name] for name in per_image], np.int32), tuple(classes)


def report_skipped(source: str, reasons: Mapping[str, str], total: int) -> None:
    if not (skipped := len(reasons)):
        return
    summary = f"{skipped:,} of the {total:,} files in {source} cannot be read"
    examples = first_few([f"{name} ({reason})" for name, reason in reasons.items()])
    if skipped > min(total / 2, max(_TOLERATED_FILES, _TOLERATED_SHARE * total)):
        raise UserError(
            f"{summary}, which is too many to skip: {examples}. Repair or remove them; "
            "'ssl-trainers inspect DATA --out DIR' lists them all."
        )
    log.warning(f"{summary}; skipping {examples}.")
