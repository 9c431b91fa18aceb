"""`inspect`."""

import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.api.outputs import results_folder
from ssl_trainers.core.montage import displayable, image_montage, to_bytes
from ssl_trainers.datasets.arrays import read_npz
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.loading import (
    DEFAULT_CACHE_GB,
    array_set,
    default_size,
    file_set,
    is_npz,
)
from ssl_trainers.datasets.sampling import random_subset
from ssl_trainers.datasets.sources import list_source
from ssl_trainers.datasets.survey import survey, typical_size
from ssl_trainers.datasets.video.loading import CLIP_FRAMES, scan_videos
from ssl_trainers.datasets.video.sources import names_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.files import PathLike, atomic_path, write_json

_ROWS, _COLUMNS = 12, 12


def inspect(
    data: PathLike,
    out: PathLike | None = None,
    *,
    image_root: PathLike | None = None,
    videos: bool = False,
) -> dict[str, Any]:
    """Count the images or videos, classes, sizes and unreadable files of `data`.

    With `out`, also write results.json and montage.png there. `videos` takes `data` as videos
    where it could also be images, as with folders of frames.
    """
    source = os.fspath(data)
    folder = None if out is None else results_folder(out)
    timing: dict[str, Any] = {}
    images: ImageSet
    if videos or names_videos(source):
        images = clips = scan_videos(source, None, CLIP_FRAMES, None, image_root, DEFAULT_CACHE_GB)
        notes = [clips.pixels.notes[row] for row in clips.rows]
        sizes = np.array([(note["height"], note["width"]) for note in notes]).reshape(-1, 2)
        size, formats, modes = clips.size, dict(Counter(note["codec"] for note in notes)), {}
        timing = _timing(clips, notes)
    elif is_npz(source):
        pixels, classes = read_npz(Path(source))
        images = array_set(source, pixels, classes, pixels.shape[1:])
        sizes, size = np.array([pixels.shape[1:3]]), default_size(pixels.shape[1:3])
        formats, modes = {"NPZ": len(pixels)}, {f"{pixels.shape[-1]} x {pixels.dtype}": len(pixels)}
    else:
        listing = list_source(source, image_root)
        found, size = survey(source, listing, None), default_size(typical_size(listing))
        images = file_set(source, listing, found, (*size, 3))
        sizes, formats, modes = found.sizes[images.rows], found.formats, found.modes
    counts = np.bincount(images.labels[images.labels != UNLABELLED], minlength=len(images.classes))
    results = {
        "images": len(images),
        "classes": dict(zip(images.classes, counts.tolist(), strict=True)),
        "unlabelled": len(images) - int(counts.sum()),
        "heights": _spread(sizes[:, 0]),
        "widths": _spread(sizes[:, 1]),
        "default_image_size": size[0],
        "formats": formats,
        "modes": modes,
        "skipped": images.skipped,
    } | timing
    if folder:
        write_json(folder / "results.json", results)
        if len(images):
            with atomic_path(folder / "montage.png") as scratch:
                Image.fromarray(_montage(images)).save(scratch, "PNG")
    return results


def _timing(videos: VideoSet, notes: list[dict[str, Any]]) -> dict[str, Any]:
    lengths, rate = videos.pixels.lengths[videos.rows], videos.pixels.rate
    return {
        "videos": len(videos),
        "frames": _spread(lengths),
        "seconds": float(lengths.sum() / rate),
        "frame_rates": dict(Counter(f"{note['rate']:.4g}" for note in notes if note["rate"])),
        "default_frame_rate": rate,
    }


def _spread(values: np.ndarray) -> dict[str, int]:
    if not len(values):
        return {}
    return {"min": int(values.min()), "median": int(np.median(values)), "max": int(values.max())}


def _montage(images: ImageSet) -> np.ndarray:
    """A row for each of the first classes, or a random choice if there are no classes."""
    if isinstance(images, VideoSet):
        return _film_strips(images)
    groups = [np.flatnonzero(images.labels == n) for n in range(min(len(images.classes), _ROWS))]
    if len(groups) < 2:
        chosen = [
            (random_subset(images, _ROWS * _COLUMNS), math.ceil(min(len(images) / _COLUMNS, _ROWS)))
        ]
    else:
        chosen = [(random_subset(images.subset(group), _COLUMNS), 1) for group in groups]
    strips = [
        image_montage(
            to_bytes(displayable(part.take(np.arange(len(part)))), 0, images.white), rows, _COLUMNS
        )
        for part, rows in chosen
    ]
    return np.concatenate(strips)


def _film_strips(videos: VideoSet) -> np.ndarray:
    """A row for each of a spread of videos, from its first frame to its last."""
    footage = videos.pixels
    rows = videos.rows[np.unique(np.linspace(0, len(videos) - 1, _ROWS).astype(int))]
    numbers = (np.linspace(0, footage.lengths[row] - 1, _COLUMNS).astype(int) for row in rows)
    return image_montage(np.concatenate([*map(footage.frames, rows, numbers)]), len(rows), _COLUMNS)
