"""Inference runs networks once over each image or video of a set, in order, changing no state."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import numpy as np

from ssl_trainers.core.method.batch import ANNOTATIONS, Batch, to_unit_range, with_prefix
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.datasets.tiled_set import TiledSet
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.engines.sharing import dealt_out
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.views import View
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.deferred import Tensor, ops

_PIXELS_PER_BATCH = 128 * 32 * 32
_ACCELERATOR_FACTOR = 16
Placed = Callable[[int], Callable[[Arrays], Arrays]]  # the function with its weights, by tower
_TRACING = threading.Lock()  # Towers share the Keras layers, so they trace in turn.


class BatchedFunction:
    """`function` maps weights and a batch to tensors with a row per example.

    It compiles once per shape. `pixels`, those that it works on per example, size the batches,
    which are dealt out to the engine's towers for inference.
    """

    def __init__(
        self,
        engine: Engine,
        function: Callable[[Tensors, Batch], Mapping[str, Tensor]],
        pixels: int,
        batch_size: int | None = None,
    ) -> None:
        def apply(weights: Tensors, inputs: Tensors) -> Tensors:
            images = to_unit_range(inputs["images"], inputs["white"])
            random, annotations = Random(inputs["keys"]), with_prefix(ANNOTATIONS, inputs)
            batch = Batch(images, inputs["labels"], random, annotations=annotations)
            with _TRACING:
                outputs = function(weights, batch)
            return {name: ops.cast(values, "float32") for name, values in outputs.items()}

        self._engine = engine
        self._compiled = [
            engine.inference(apply, tower) for tower in range(engine.inference_towers)
        ]
        self._budget = _PIXELS_PER_BATCH * (_ACCELERATOR_FACTOR if engine.accelerator else 1)
        self.batch_size = batch_size or max(4, self._budget // pixels)

    def batches(
        self, weights: Arrays, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Iterator[Arrays]:
        """A video's row is the mean over its test clips, and a tiled file's over its tiles."""
        if isinstance(images, TiledSet):
            tiles = self.batches(weights, images.each_tile(), view, quiet)
            return _means(tiles, images.tile_counts)
        starts, work = self._work(self._placed(weights), images, view)
        results = dealt_out(self._engine, work, starts)
        return (
            results if quiet else iter(with_progress(results, "Running the network", len(starts)))
        )

    def on_one_tower(self, weights: Arrays, view: View | None) -> Callable[[ImageSet, int], Arrays]:
        """Return a function of a few images and a tower, for callers that deal out the work."""
        placed = self._placed(weights)

        def run(images: ImageSet, tower: int) -> Arrays:
            starts, work = self._work(placed, images, view)
            return joined_batches((work(start, tower) for start in starts), len(images))

        return run

    def _placed(self, weights: Arrays) -> Placed:
        return cache(lambda tower: self._compiled[tower](weights))

    def _work(
        self, placed: Placed, images: ImageSet, view: View | None
    ) -> tuple[range, Callable[[int, int], Arrays]]:
        """Return where the batches start, and a function of such a start and a tower."""
        keys = generator(0, Purpose.EVALUATION, 1).integers(
            2**32, size=len(images), dtype=np.uint32
        )

        def run(
            tower: int,
            pixels: np.ndarray,
            labels: np.ndarray,
            keys: np.ndarray,
            size: int,
            **annotations: np.ndarray,
        ) -> Arrays:
            # A short batch is filled with repeats, whose results are dropped.
            filling = np.minimum(np.arange(size), len(pixels) - 1)
            inputs = {
                "images": np.ascontiguousarray((view.cut(pixels) if view else pixels)[filling]),
                "labels": labels[filling],
                "keys": keys[filling],
                "white": np.array(images.white, np.float32),
                **{ANNOTATIONS + name: values[filling] for name, values in annotations.items()},
            }
            with self._engine.explaining_failures():
                outputs = placed(tower)(inputs)
            return {name: values[: len(pixels)] for name, values in outputs.items()}

        def of_images(start: int, tower: int) -> Arrays:
            rows = np.arange(start, min(start + self.batch_size, len(images)))
            annotations = images.annotations_at(rows)
            pixels, labels = images.take(rows), images.labels[rows]
            return run(tower, pixels, labels, keys[rows], self.batch_size, **annotations)

        def of_video(position: int, tower: int) -> Arrays:
            assert isinstance(images, VideoSet)
            clips, labels = images.test_clips(position)
            own_keys = keys[position] + np.arange(len(clips), dtype=np.uint32)
            size = max(1, self._budget // math.prod(images.example_shape[:-1]))
            spans = (slice(start, start + size) for start in range(0, len(clips), size))
            parts = [run(tower, clips[span], labels[span], own_keys[span], size) for span in spans]
            return {k: np.concatenate([p[k] for p in parts]).mean(axis=0)[None] for k in parts[0]}

        if isinstance(images, VideoSet):
            return range(len(images)), of_video
        return range(0, len(images), self.batch_size), of_images

    def __call__(
        self, weights: Arrays, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Arrays:
        return joined_batches(self.batches(weights, images, view, quiet), len(images))


class Inference(BatchedFunction):
    """Inference is a batched function that calls a method's networks."""

    def __init__(
        self,
        engine: Engine,
        networks: Networks,
        function: Callable[[Batch], Mapping[str, Tensor]],
        batch_size: int | None = None,
    ) -> None:
        def bound(weights: Tensors, batch: Batch) -> Mapping[str, Tensor]:
            with networks.bound_to(weights):
                return function(batch)

        data = networks.trainer.data
        super().__init__(engine, bound, data.height * data.width, batch_size)


def joined_batches(batches: Iterator[Arrays], count: int) -> Arrays:
    """Fill arrays of `count` rows, without holding each row twice."""
    results: Arrays = {}
    start = 0
    for outputs in batches:
        for name, values in outputs.items():
            if name not in results:
                results[name] = np.empty((count, *values.shape[1:]), values.dtype)
            results[name][start : start + len(values)] = values
        start += len(next(iter(outputs.values()), ()))
    return results


def _means(batches: Iterator[Arrays], counts: np.ndarray) -> Iterator[Arrays]:
    """Yield the mean of each group of `counts` consecutive rows, as soon as it is complete."""
    ends, start = np.cumsum(counts), 0
    unfinished: Arrays = {}
    for outputs in batches:
        if not outputs:
            continue
        rows = np.arange(start, start := start + len(next(iter(outputs.values()))))
        owners, firsts = np.unique(np.searchsorted(ends, rows, side="right"), return_index=True)
        done = owners[ends[owners] <= start]
        means = {}
        for name, values in outputs.items():
            sums = np.add.reduceat(values, firsts, dtype=np.float64)
            sums[0] += unfinished.get(name, 0)
            unfinished[name] = sums[len(done) :].sum(axis=0)
            means[name] = (sums[: len(done)].T / counts[done]).T.astype(np.float32)
        if len(done):
            yield means
