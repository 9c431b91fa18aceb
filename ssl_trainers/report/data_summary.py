"""This module makes the summary and the montage of a data set that `inspect` writes."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import preset_for
from ssl_trainers.core.logs.montage import image_montage
from ssl_trainers.datasets.checks.orientation import has_upright_orientation
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import (
    DEFAULT_CACHE_GB,
    is_npz,
    open_images,
    raw_sample,
    scan_images,
    with_levels,
)
from ssl_trainers.datasets.loading.pixel_warnings import warn_of_changes
from ssl_trainers.datasets.loading.sets import file_set
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.datasets.sources.arrays import read_npz
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.video.loading import CLIP_FRAMES, scan_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.utils.files import PathLike

_ROWS, _COLUMNS = 12, 12  # of the montage
Summary = tuple[ImageSet, dict[str, Any]]  # the readable examples, and what results.json says


def summarise_images(
    source: str,
    size: Size | None,
    reading: ReadOptions,
    image_root: PathLike | None,
    show_channels: tuple[int, ...],
) -> Summary:
    """Read the images as training would, but cache no pixels and allow any number of bad files."""
    details: dict[str, Any]
    if is_npz(source):
        pixels, _ = read_npz(Path(source))
        images, sizes = open_images(source, size, reading=reading), np.array([pixels.shape[1:3]])
        modes = {f"{pixels.shape[-1]} x {pixels.dtype}": len(pixels)}
        details = {"formats": {"NPZ": len(pixels)}, "modes": modes}
    else:
        listing = list_source(source, image_root, reading=reading)
        scan = scan_images(source, listing, size, reading, cache_gb=None)
        images = file_set(scan)
        images = with_levels(images, reading.levels) if len(images) else images
        warn_of_changes(scan)
        sizes, details = scan.sizes[images.rows], {"formats": scan.formats, "modes": scan.modes}
        for name, counts in (("skipped_tiles", scan.holes), ("filled_values", scan.gaps)):
            details[name] = {images.names[row]: count for row, count in counts.items()}
    images = images.showing(show_channels)
    return _summary(images, sizes, details | (_pixel_details(images) if len(images) else {}))


def summarise_videos(source: str, size: Size | None, image_root: PathLike | None) -> Summary:
    videos = scan_videos(source, size, CLIP_FRAMES, None, image_root, DEFAULT_CACHE_GB)
    notes = [videos.pixels.notes[row] for row in videos.rows]
    lengths, rate = videos.pixels.lengths[videos.rows], videos.pixels.rate
    details = {
        "formats": dict(Counter(note["codec"] for note in notes)),
        "modes": {},
        "videos": len(videos),
        "frames": _extent(lengths),
        "seconds": float(lengths.sum() / rate),
        "frame_rates": dict(Counter(f"{note['rate']:.4g}" for note in notes if note["rate"])),
        "default_frame_rate": rate,
    }
    return _summary(videos, videos.native_sizes, details)


def _summary(images: ImageSet, sizes: np.ndarray, details: dict[str, Any]) -> Summary:
    return images, {
        "images": len(images),
        "classes": dict(zip(images.classes, images.class_counts.tolist(), strict=True)),
        "unlabelled": len(images) - int(images.class_counts.sum()),
        "heights": _extent(sizes[:, 0]),
        "widths": _extent(sizes[:, 1]),
        "default_image_size": images.size[0],
        **details,
        "skipped": images.skipped,
    }


def _pixel_details(images: ImageSet) -> dict[str, Any]:
    """Describe the pixels as they will be read. The ranges are those of a sample."""
    sample, reading = raw_sample(images), images.reading
    lows, highs = (ends(axis=(0, 1, 2)).tolist() for ends in (sample.min, sample.max))
    is_counted = reading.is_measured and sample.dtype.kind != "f" and min(lows) >= 0
    has_up = has_upright_orientation(sample) is not False
    return {
        "channels": sample.shape[-1],
        "dtype": sample.dtype.name,
        "bits": max(highs).bit_length() if is_counted else 8 * sample.itemsize,
        "ranges": list(map(list, zip(lows, highs, strict=True))),
        "image_kind": reading.pixels,
        "image_fit": reading.fit,
        "image_levels": list(reading.levels) or None,
        "tiles": len(images.each_tile()),
        "suggested_preset": preset_for(reading.is_measured, has_up),
    }


def _extent(values: np.ndarray) -> dict[str, int]:
    if not len(values):
        return {}
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def data_montage(images: ImageSet) -> np.ndarray:
    """Show a row for each of the first classes, or a random choice if there are no classes."""
    if isinstance(images, VideoSet):
        return _film_strips(images)
    images = images.each_tile()
    groups = [np.flatnonzero(images.labels == n) for n in range(min(len(images.classes), _ROWS))]
    parts = [random_subset(images.subset(group), _COLUMNS) for group in groups]
    if len(parts) < 2:
        parts = [random_subset(images, _ROWS * _COLUMNS)]
    # Stretched together, so that the classes compare.
    pixels = np.concatenate([part.take(np.arange(len(part))) for part in parts])
    strips = np.split(
        images.display(pixels, 0, images.white), np.cumsum(list(map(len, parts)))[:-1]
    )
    return np.concatenate(
        [image_montage(s, math.ceil(len(s) / _COLUMNS), _COLUMNS) for s in strips]
    )


def _film_strips(videos: VideoSet) -> np.ndarray:
    """Show a row for each of a few videos, from its first frame to its last."""
    store = videos.pixels
    rows = videos.rows[evenly_spaced(len(videos), _ROWS)]
    numbers = (np.linspace(0, store.lengths[row] - 1, _COLUMNS).astype(int) for row in rows)
    return image_montage(np.concatenate([*map(store.frames, rows, numbers)]), len(rows), _COLUMNS)
