"""These functions assemble an ImageSet from arrays or from scanned files."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError, Size, large_pictures_allowed
from ssl_trainers.datasets.decode.tiling import make_tiles
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet, Originals, Pixels
from ssl_trainers.datasets.loading.scan import Scan
from ssl_trainers.datasets.loading.stream import CachedTiles, StreamedPixels
from ssl_trainers.datasets.sources.listing import NO_CLASS, VOLUME, Listing
from ssl_trainers.datasets.tiled_set import with_tiles
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few


def array_checksums(images: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(image.tobytes()) for image in images], np.uint32)


def array_set(
    source: str,
    images: np.ndarray,
    checksums: np.ndarray,
    classes: Sequence[str],
    size: Size,
    reading: ReadOptions,
) -> ImageSet:
    corners, given = [(0, 0)], images
    sizes = np.tile(given.shape[1:3], (len(given), 1))
    originals = Originals(lambda row: given[row][..., reading.kept], sizes)
    if images.shape[1:3] != size or reading.channels:
        tiled = [make_tiles(image, size, reading) for image in images]
        corners = tiled[0].corners
        images = np.stack([one.tile(number) for one in tiled for number in range(len(corners))])
    rows = np.arange(len(checksums))
    names = [str(row) for row in rows]
    whole = ImageSet(
        source, images, names, checksums, rows, *number_classes(classes), reading=reading
    )
    starts = len(corners) * np.arange(len(rows) + 1)
    return with_tiles(replace(whole, originals=originals), starts, np.tile(corners, (len(rows), 1)))


def file_set(scan: Scan) -> ImageSet:
    shape = len(scan.corners), *scan.decoder.shape
    pixels: Pixels
    if scan.pixels is None:
        pixels = StreamedPixels(scan)
    elif shape[0] > len(scan.listing.names):
        pixels = CachedTiles(scan.pixels, shape, scan.decoder.dtype)
    else:
        pixels = np.memmap(scan.pixels, scan.decoder.dtype, "r", shape=shape)
    files = listed_set(scan.source, scan.listing, pixels, scan.checksums, scan.problems)
    originals = Originals(partial(_original, scan), scan.sizes)
    files = replace(files, reading=scan.decoder.reading, originals=originals)
    return with_tiles(files, scan.starts, scan.corners)


def _original(scan: Scan, row: int) -> np.ndarray:
    try:
        with large_pictures_allowed(), scan.listing.open(row) as file:
            return scan.decoder.original(file)
    except DecodeError as error:
        raise scan.listing.changed(row, error) from None


def listed_set(
    source: str, listing: Listing, pixels: Pixels, checksums: np.ndarray, problems: dict[int, str]
) -> ImageSet:
    """Return the set of a listing's images or videos, without the rows that have `problems`."""
    rows = np.delete(np.arange(len(listing.names)), list(problems))
    labels, classes = number_classes([listing.classes[row] for row in rows.tolist()])
    skipped = {listing.names[row]: reason for row, reason in problems.items()}
    images = ImageSet(source, pixels, listing.names, checksums, rows, labels, classes, skipped)
    return replace(images, listing=listing, groups=listing.group_numbers(VOLUME))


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
