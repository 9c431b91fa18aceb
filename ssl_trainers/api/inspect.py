"""`inspect`."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.api.outputs import results_folder
from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.method import Config, as_size
from ssl_trainers.core.config.own_data import Data, as_source, own_data
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.montage import image_montage
from ssl_trainers.datasets.checks.orientation import shows_an_up
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.loading.headers import Sounding
from ssl_trainers.datasets.loading.images import (
    DEFAULT_CACHE_GB,
    choose_decoder,
    is_npz,
    large_pictures_allowed,
    open_images,
    raw_sample,
    with_levels,
)
from ssl_trainers.datasets.loading.pixel_warnings import warn_of_changes
from ssl_trainers.datasets.loading.sets import file_set
from ssl_trainers.datasets.loading.survey import survey
from ssl_trainers.datasets.sampling.draws import evenly_spaced, random_subset
from ssl_trainers.datasets.sources.arrays import read_npz
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.video.loading import CLIP_FRAMES, scan_videos
from ssl_trainers.datasets.video.sources import names_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, write_json, write_png

_ROWS, _COLUMNS = 12, 12
Found = tuple[ImageSet, np.ndarray, dict[str, Any]]  # with each file's size, and further results


class Inspection(ImageSettings):
    image_size: tuple[int, ...] | None = setting(None, "as in train", at_least=8, at_most=4096)
    show_channels: tuple[int, ...] = setting((), "up to three for the montage", at_least=1)


def inspect(
    data: Data,
    out: PathLike | None = None,
    *,
    image_root: PathLike | None = None,
    videos: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Count the images or videos, classes, sizes, channels and unreadable files of `data`.

    With `out`, also write results.json and montage.png there. `videos` takes `data` as videos
    where it could also be images, as with folders of frames.
    """
    options = Inspection.parse(settings)
    keys = Config(image_key=options.image_key, label_key=options.label_key)
    source = str(own_data(as_source(data, settings), keys))
    folder = None if out is None else results_folder(out, "inspect", [source, image_root])
    with large_pictures_allowed():
        if videos or names_videos(source):
            images, sizes, further = _videos(source, options, image_root)
        else:
            opened = (
                _arrays(source, options) if is_npz(source) else _files(source, options, image_root)
            )
            images, sizes, further = opened
            images = images.showing(options.show_channels)
            further |= _pixels(images) if len(images) else {}
        counts = np.bincount(
            images.labels[images.labels != UNLABELLED], minlength=len(images.classes)
        )
        results = {
            "images": len(images),
            "classes": dict(zip(images.classes, counts.tolist(), strict=True)),
            "unlabelled": len(images) - int(counts.sum()),
            "heights": _extent(sizes[:, 0]),
            "widths": _extent(sizes[:, 1]),
            "default_image_size": images.size[0],
            **further,
            "skipped": images.skipped,
        }
        if folder:
            write_json(folder / "results.json", results)
        if folder and len(images):
            write_png(folder / "montage.png", _montage(images))
    return results


def _files(source: str, options: Inspection, image_root: PathLike | None) -> Found:
    sounding = Sounding.of(listing := list_source(source, image_root))
    decoder = choose_decoder(source, sounding, as_size(options.image_size), None, options.reading)
    largest = 0 if decoder.reading.fit == "scale" else sounding.largest
    found = survey(source, listing, decoder, False, largest)
    images = file_set(source, listing, decoder, found)
    images = with_levels(images, options.reading.levels) if len(images) else images
    warn_of_changes(source, listing, decoder, found)
    further: dict[str, Any] = {"formats": found.formats, "modes": found.modes}
    for name, counts in (("skipped_tiles", found.holes), ("filled_values", found.gaps)):
        further[name] = {listing.names[row]: count for row, count in counts.items()}
    return images, found.sizes[images.rows], further


def _arrays(source: str, options: Inspection) -> Found:
    pixels, _ = read_npz(Path(source))
    images = open_images(source, as_size(options.image_size), reading=options.reading)
    modes = {f"{pixels.shape[-1]} x {pixels.dtype}": len(pixels)}
    return images, np.array([pixels.shape[1:3]]), {"formats": {"NPZ": len(pixels)}, "modes": modes}


def _videos(source: str, options: Inspection, image_root: PathLike | None) -> Found:
    options.refuse_for("Videos")
    if options.stretch:
        raise UserError("--stretch is for images. Leave it out.")
    size = as_size(options.image_size)
    videos = scan_videos(source, size, CLIP_FRAMES, None, image_root, DEFAULT_CACHE_GB)
    notes = [videos.pixels.notes[row] for row in videos.rows]
    lengths, rate = videos.pixels.lengths[videos.rows], videos.pixels.rate
    further = {
        "formats": dict(Counter(note["codec"] for note in notes)),
        "modes": {},
        "videos": len(videos),
        "frames": _extent(lengths),
        "seconds": float(lengths.sum() / rate),
        "frame_rates": dict(Counter(f"{note['rate']:.4g}" for note in notes if note["rate"])),
        "default_frame_rate": rate,
    }
    return videos, np.array([(n["height"], n["width"]) for n in notes]).reshape(-1, 2), further


def _pixels(images: ImageSet) -> dict[str, Any]:
    """As they will be read. The ranges are those of a sample."""
    sample, reading = raw_sample(images), images.reading
    lows, highs = (ends(axis=(0, 1, 2)).tolist() for ends in (sample.min, sample.max))
    is_counted = reading.is_measured and sample.dtype.kind != "f" and min(lows) >= 0
    has_up = shows_an_up(sample) is not False
    presets = ("measured-no-up", "measured") if reading.is_measured else ("no-up", "photo")
    return {
        "channels": sample.shape[-1],
        "dtype": sample.dtype.name,
        "bits": max(highs).bit_length() if is_counted else 8 * sample.itemsize,
        "ranges": list(map(list, zip(lows, highs, strict=True))),
        "image_kind": reading.pixels,
        "image_fit": reading.fit,
        "image_levels": list(reading.levels) or None,
        "tiles": len(images.each_tile()),
        "suggested_preset": presets[has_up],
    }


def _extent(values: np.ndarray) -> dict[str, int]:
    if not len(values):
        return {}
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def _montage(images: ImageSet) -> np.ndarray:
    """A row for each of the first classes, or a random choice if there are no classes."""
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
    """A row for each of a spread of videos, from its first frame to its last."""
    footage = videos.pixels
    rows = videos.rows[evenly_spaced(len(videos), _ROWS)]
    numbers = (np.linspace(0, footage.lengths[row] - 1, _COLUMNS).astype(int) for row in rows)
    return image_montage(np.concatenate([*map(footage.frames, rows, numbers)]), len(rows), _COLUMNS)
