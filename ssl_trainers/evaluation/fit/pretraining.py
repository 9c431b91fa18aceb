"""What `fit` keeps in the cache for one pool: its plan, and a backbone pretrained on it."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.core.config.method import preset_for
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.core.training.hooks import Hook, Status
from ssl_trainers.datasets.cache.entries import cached_entry, entry_path
from ssl_trainers.datasets.checks.orientation import has_upright_orientation
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.preprocess.resample import bicubic_matrix
from ssl_trainers.trainers.runs.planning import plan_training
from ssl_trainers.trainers.runs.training import execute_plan
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.keys import content_key, digest
from ssl_trainers.utils.memo import memoised

_METHOD, _MODEL, _BATCH = "vicreg", "dctnet-fine", 128
_WEIGHT_DECAY = 3e-3  # It acts in each step, so a short run needs more.
_SIDE, _READING_SIDE = 64, 40  # at most, in pixels
_LEAST_OVERLAP = 0.9  # of the images, for earlier work to serve
_MOST_OVERRUN, _SLACK = 1.1, 5  # of the time for pretraining; seconds
_AT_ONCE, _ORIENTED = 128, 1000  # images


class _OutOfTime(Exception):
    pass


class _Deadline(Hook):
    """The steps were counted at one speed. This hook keeps the budget if the speed then falls."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._started = seconds, 0.0

    def before_epoch(self, status: Status) -> None:
        self._started = self._started or time.monotonic()
        if time.monotonic() - self._started > self._seconds:
            raise _OutOfTime


def workspace(sets: Sequence[ImageSet], **settings: Any) -> Path:
    """Return the cache's folder for these images, or for nearly the same ones.

    What grows in it is hidden, because only hidden files may change in an entry of the cache.
    """
    checksums = np.unique(np.concatenate([images.checksums[images.rows] for images in sets]))
    side, _, channels = sets[0].example_shape
    key = content_key(
        side=side, channels=channels, reading=sets[0].reading, model=_MODEL, **settings
    )
    # Sets that share most of their images very likely share one of their least checksums.
    subjects = [["fit", key, int(least)] for least in checksums[:4]]
    for subject in subjects:
        for file in entry_path(subject, "").parent.glob("*/checksums.npy"):
            earlier = np.load(file)
            if len(np.intersect1d(earlier, checksums)) >= _LEAST_OVERLAP * max(
                len(earlier), len(checksums)
            ):
                return _entry(subject, earlier)
    return _entry(subjects[0], checksums)


def _entry(subject: list[Any], checksums: np.ndarray) -> Path:
    return cached_entry(
        subject, digest(checksums), lambda entry: np.save(entry / "checksums.npy", checksums)
    )


def pretrain(
    folder: Path, sets: Sequence[ImageSet], seconds: float, compute: dict[str, Any]
) -> Path:
    """Train on `sets` without their labels, or carry on what was begun. Return the run's path."""
    run, data = RunFolder(folder / ".pretraining"), folder / ".images.npz"
    if run.results_file.exists():
        log.info("Using the backbone that an earlier fit pretrained on these images")
        return run.path

    def settle() -> dict[str, Any]:
        pixels = np.concatenate([part for images in sets for part in _shrunk(images)])
        is_measured = sets[0].reading.is_measured
        np.savez(data, images=pixels if is_measured else np.rint(255 * pixels).astype(np.uint8))
        reading = {"image_kind": "measured", "image_levels": [0, 1]} if is_measured else {}
        return reading | {
            "preset": preset_for(is_measured, has_up(sets)),
            "model": _MODEL,
            "minutes": seconds / 60,
            "batch_size": min(_BATCH, len(pixels)),
            "weight_decay": _WEIGHT_DECAY,
        }

    settings = memoised(folder / ".pretraining.json", settle)
    quiet = {"monitor_images": 0, "keep_checkpoints": 1, "summary_every": 10**9}
    watched = {"hooks": [_Deadline(_MOST_OVERRUN * seconds + _SLACK)], "hook_every": 10**9}
    settings = settings | quiet | watched | compute
    try:
        execute_plan(plan_training(method=_METHOD, data=data, out=run.path, **settings))
    except _OutOfTime:  # The loop has saved the step that it reached.
        log.info("The machine has slowed down, so pretraining stops early.")
        write_json(run.results_file, {"step": run.checkpoint().step})
    data.unlink()
    return run.path


def reading_side(trained_side: int) -> int:
    """Features are better nearer the size of the views, on radar images by ten points."""
    return min(trained_side, _READING_SIDE)


def has_up(sets: Sequence[ImageSet]) -> bool:
    """Tell whether the images may have an upright orientation, from a sample of them."""
    step = -(-sum(map(len, sets)) // _ORIENTED)
    samples = (images.subset(np.arange(0, len(images), step)) for images in sets)
    pixels = np.concatenate([part for images in samples for part in _shrunk(images)])
    return has_upright_orientation(pixels) is not False


def _shrunk(images: ImageSet) -> list[np.ndarray]:
    """Return float32 images from 0 to 1, resized as the finished model will resize them."""
    matrix, parts = bicubic_matrix(images.size[0], min(images.size[0], _SIDE)), []
    for start in range(0, len(images), _AT_ONCE):
        x = images.take(np.arange(start, min(start + _AT_ONCE, len(images))))
        x = np.einsum(
            "ph,nhwc,qw->npqc", matrix, x / np.float32(images.white), matrix, optimize=True
        )
        parts.append(x.clip(0, 1).astype(np.float32))
    return parts
