"""How `fit` divides its time. Sizes follow from a measured speed, and are then remembered."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.trainers.supervised.branches import TrainedBranch

_ENCODING_SHARE, _MOST_ENCODING_SHARE = 0.5, 1.0  # of the time; the second if labels need it
_SIZES = (1.0, 0.875, 0.75, 0.625, 0.5)  # Eighths of 224 px are whole numbers of DINOv2's patches.
_MOST_IMAGES = 4000  # labelled and pooled; the graph compares each with all the others
_TIMED_IMAGES = 16
# Learning takes about a second for so many images times classes, on two cores.
_SCORES_PER_SECOND, MOST_SCORES = 3000, 120_000
_OVERHEAD = 20  # seconds, for compiling the pretraining, encoding by it, and writing the run
_SHORTEST_PRETRAINING = 5  # seconds


class Clock:
    def __init__(self, minutes: float) -> None:
        self.total, self._start = 60 * minutes, time.perf_counter()

    @property
    def spent(self) -> float:
        return time.perf_counter() - self._start

    def left_for_pretraining(self, scores: int) -> float:
        """Return 0 if too little is left once the heads are fitted to so many `scores`."""
        left = self.total - self.spent - _OVERHEAD - min(scores, MOST_SCORES) / _SCORES_PER_SECOND
        return left if left >= _SHORTEST_PRETRAINING else 0


def plan_encoding(
    engine: Engine, encoders: Sequence[TrainedBranch], labelled: ImageSet, needed: int, clock: Clock
) -> dict[str, Any]:
    """Decide how much of the pool to encode beside `needed` images, and at what share of its side.

    A smaller pool at full size is the better buy, so only for the labels' sake is the second
    view given up, and then the side.
    """
    sample, seconds = labelled.subset(np.arange(_TIMED_IMAGES) % len(labelled)), 1e-6
    for one in encoders:
        uncached = replace(one.encoder, cache_key=None)
        uncached(engine, sample.subset(np.arange(1)), quiet=True)  # This compiles it.
        start = time.perf_counter()
        uncached(engine, sample, quiet=True)
        seconds += (time.perf_counter() - start) / _TIMED_IMAGES
    has_flips = any(one.branch.flips for one in encoders)
    is_flipped = has_flips and needed * seconds <= _MOST_ENCODING_SHARE * clock.total
    seconds /= 2 if has_flips and not is_flipped else 1
    fitting = (s for s in _SIZES if needed * seconds * s**2 <= _MOST_ENCODING_SHARE * clock.total)
    size = next(fitting, _SIZES[-1])
    affordable = _ENCODING_SHARE * clock.total / (seconds * size**2)
    pool = min(affordable - needed, _MOST_IMAGES - len(labelled))
    return {"is_flipped": is_flipped, "size": size, "pool": max(0, int(pool))}
