"""This module opens what --data names as an ImageSet, cached if it fits and streamed if not."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.decode.decoder import Decoder, Shape
from ssl_trainers.datasets.decode.levels import estimate_levels, saturated_shares
from ssl_trainers.datasets.decode.options import AUTOMATIC, ReadOptions
from ssl_trainers.datasets.decode.pictures import Size, large_pictures_allowed
from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.headers import HeaderSample
from ssl_trainers.datasets.loading.pixel_warnings import warn_of_changes, warn_of_cropping
from ssl_trainers.datasets.loading.scan import Scan, scan_files
from ssl_trainers.datasets.loading.sets import array_checksums, array_set, file_set
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.datasets.sources.arrays import (
    as_pictures,
    fill_gaps,
    holds_pictures,
    read_npz,
    with_channels,
)
from ssl_trainers.datasets.sources.containers.examples import are_too_many_to_skip
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.datasets.sources.python_data import item_annotations
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike

DEFAULT_CACHE_GB = 8.0
_LARGEST_DEFAULT_SIDE = 64  # what a laptop trains on in minutes
_LARGEST_WHOLE_SIDE = 128  # of measurements that are not tiled by default
_SMALLEST_DEFAULT_SIDE = 16
_SAMPLED_VALUES, _FEWEST_SAMPLED = 20_000_000, 16  # for the levels; images
_TOLERATED_SATURATION = 0.05


def is_npz(source: str) -> bool:
    return source.lower().endswith(".npz")


def open_images(
    source: PathLike,
    size: Size | None = None,
    *,
    channels: int | None = None,
    reading: ReadOptions = AUTOMATIC,
    choose_side: Callable[[int], int] = int,
    image_root: PathLike | None = None,
    cache_gb: float = DEFAULT_CACHE_GB,
    listing: Listing | None = None,
    with_classes: bool = True,
    uncropped: bool = False,
) -> ImageSet:
    """Open a folder, an archive, a manifest or an .npz file.

    Without a `size`, images become squares of their typical short side, within limits, which
    `choose_side` may adjust. `channels` is how many a run takes. A `listing` of some of the
    source's files leaves the others unread. `list_source` explains `with_classes`, and
    `ReadOptions` explains `uncropped`.
    """
    source, reading = os.fspath(source), replace(reading, uncropped=uncropped)
    if is_npz(source):
        images = _open_arrays(source, size, channels, reading, choose_side)
    else:
        with large_pictures_allowed():
            found = listing or list_source(source, image_root, with_classes, reading)
            scan = scan_images(source, found, size, reading, cache_gb, channels, choose_side)
        annotations = {} if listing else item_annotations(source)
        images = replace(_usable_files(scan), annotations=annotations)
        if reading.pixels is None:
            _refuse_lost_bands(scan)
        warn_of_changes(scan)
    return with_levels(images, reading.levels)


def open_listing(source: str, listing: Listing, decoder: Decoder, cache_gb: float) -> ImageSet:
    return _usable_files(scan_files(source, listing, decoder, cache_gb))


def scan_images(
    source: str,
    listing: Listing,
    size: Size | None,
    reading: ReadOptions,
    cache_gb: float | None,
    channels: int | None = None,
    choose_side: Callable[[int], int] = int,
) -> Scan:
    """Choose a decoder from a sample of the files' headers, and scan them all with it."""
    for level, remark in listing.remarks:
        log.log(level, remark)
    headers = HeaderSample(listing)
    if headers.is_medical and not headers.is_huge:  # Anatomy is seen whole, and not in tiles.
        reading = replace(reading, fit=reading.fit or "scale")
    mostly_measured = headers.is_measured(reading.image_range)
    reading = _with_defaults(reading, mostly_measured, headers.is_huge)
    size = size or default_size(headers.size, choose_side, reading.is_measured)
    is_grey = channels == 1 and not reading.channels
    bands, dtype = headers.stored_as() if reading.is_measured else (1 if is_grey else 3, "uint8")
    _require_channels(source, reading.channel_count(bands, source), channels)
    reading = replace(reading, as_first_released=AS_FIRST_RELEASED.get())
    # If most files are deep, they share a scale, and a dark one must stay dark.
    decoder = Decoder(size, bands, reading, dtype, full_range=mostly_measured)
    return scan_files(source, listing, decoder, cache_gb, headers)


def native_shape(
    source: PathLike, image_root: PathLike | None = None, reading: ReadOptions = AUTOMATIC
) -> Shape:
    """Return the typical height, width and channels of the images, read as pictures."""
    source = os.fspath(source)
    if is_npz(source):
        _, height, width, channels = read_npz(Path(source))[0].shape
        return height, width, channels
    return *(
        HeaderSample(list_source(source, image_root, False, reading)).size or default_size(None)
    ), 3


def default_size(
    typical: Sequence[int] | None,
    choose_side: Callable[[int], int] = int,
    is_measured: bool = False,
) -> Size:
    side = min(typical) if typical else _LARGEST_DEFAULT_SIDE
    if not (is_measured and side <= _LARGEST_WHOLE_SIDE):
        side = min(side, _LARGEST_DEFAULT_SIDE)
    side = choose_side(max(side, _SMALLEST_DEFAULT_SIDE))
    return side, side


def raw_sample(images: ImageSet) -> np.ndarray:
    count = max(_FEWEST_SAMPLED, _SAMPLED_VALUES // math.prod(images.example_shape))
    sample = random_subset(images.each_tile(), min(count, 2000))
    return sample.raw(np.arange(len(sample)))


def with_levels(images: ImageSet, levels: tuple[float, ...]) -> ImageSet:
    """Return measurements with the given levels, or else with those of a sample."""
    if not images.reading.is_measured:
        return images
    sample, count = raw_sample(images), images.pixels.shape[-1]
    if len(levels) not in (0, 2, 2 * count):
        raise UserError(
            f"--image-levels has {len(levels)} values, and {images.source} has {count} "
            "channels. Give a low and a high for each, or one pair for all."
        )
    levels = (levels * count)[: 2 * count] or estimate_levels(sample)
    shares = saturated_shares(sample, levels)
    numbers = images.reading.channels or range(1, count + 1)
    if beyond := [
        f"{share:.0%} of channel {number}"
        for number, share in zip(numbers, shares, strict=True)
        if share > _TOLERATED_SATURATION
    ]:
        log.warning(
            f"In {images.source}, {first_few(beyond)} lies beyond the levels, and saturates. If "
            "it was recorded on another scale, give --image-levels."
        )
    return replace(images, reading=replace(images.reading, levels=levels))


def _with_defaults(
    reading: ReadOptions, looks_measured: bool, is_huge: bool = False
) -> ReadOptions:
    is_measured = looks_measured or reading.levels
    pixels = reading.pixels or ("measured" if is_measured else "picture")
    keeps_resolution = (pixels == "measured" or is_huge) and not reading.stretch
    fit = "tile" if reading.uncropped and reading.fit == "crop" else reading.fit
    return replace(reading, pixels=pixels, fit=fit or ("tile" if keeps_resolution else "scale"))


def _open_arrays(
    source: str,
    size: Size | None,
    channels: int | None,
    reading: ReadOptions,
    choose_side: Callable[[int], int],
) -> ImageSet:
    images, classes = read_npz(Path(source))
    fill_gaps(images, source)
    reading = _with_defaults(
        reading, not (reading.pixels or holds_pictures(images, reading.image_range))
    )
    if not reading.is_measured:
        images = as_pictures(images, source, reading.image_range)
    checksums = array_checksums(images)
    if channels and not (reading.is_measured or reading.channels):
        images = with_channels(images, channels)
    _require_channels(source, reading.channel_count(images.shape[-1], source), channels)
    size = size or default_size(images.shape[1:3], choose_side, reading.is_measured)
    rows = [f"row {row}" for row in range(len(images))]
    warn_of_cropping(source, rows, np.tile(images.shape[1:3], (len(rows), 1)), size, reading)
    return array_set(source, images, checksums, classes, size, replace(reading, levels=()))


def _require_channels(source: str, found: int, wanted: int | None) -> None:
    if wanted not in (None, found):
        hint = " A run with --image-kind picture takes both." if {found, wanted} == {1, 3} else ""
        raise UserError(
            f"{source} has {found} channel{'s' * (found > 1)}, but the run takes {wanted}. Give "
            f"images like those that it was trained on, or choose with --image-channels.{hint}"
        )


def _usable_files(scan: Scan) -> ImageSet:
    images = file_set(scan)
    report_skipped(scan.source, images.skipped, len(set(images.names)))
    return images


def _refuse_lost_bands(scan: Scan) -> None:
    banded = [scan.listing.names[row] for row, bands in scan.reduced.items() if bands not in (1, 3)]
    # Among other formats, a TIFF file that declares transparency means it.
    if banded and 2 * scan.formats["TIFF"] > sum(scan.formats.values()):
        raise UserError(
            f"Some files of {scan.source} have other channels than the grey or RGB of the "
            f"rest: {first_few(banded)}. Remove them or, if that is transparency, give "
            "--image-kind picture."
        )


def report_skipped(source: str, reasons: Mapping[str, str], total: int) -> None:
    if not (skipped := len(reasons)):
        return
    summary = f"{skipped:,} of the {total:,} files in {source} cannot be read"
    examples = first_few([f"{name} ({reason})" for name, reason in reasons.items()])
    if are_too_many_to_skip(skipped, total):
        is_mixed = any(", where most " in reason for reason in reasons.values())
        remedy = "Repair or remove them" + ", or give --image-kind picture" * is_mixed
        raise UserError(
            f"{summary}, which is too many to skip: {examples}. {remedy}; "
            "'ssl-trainers inspect DATA --out DIR' lists them all."
        )
    log.warning(f"{summary}; skipping {examples}.")
