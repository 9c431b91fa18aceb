"""Run networks over a whole set of images: in order, each image once, with no state changed."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ssl_trainers.console import with_progress
from ssl_trainers.core.batch import Batch, to_unit_range
from ssl_trainers.core.networks import Networks
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling import Purpose, generator
from ssl_trainers.deferred import Tensor, ops
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.views import View

_PIXELS_PER_BATCH = 128 * 32 * 32
_ACCELERATOR_FACTOR = 16


class BatchedFunction:
    """`function` maps weights and a batch to tensors with a row per example.

    It compiles once per shape. `pixels`, those that it works on per example, size the batches.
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
            outputs = function(weights, Batch(images, inputs["labels"], Random(inputs["keys"])))
            return {name: ops.cast(values, "float32") for name, values in outputs.items()}

        self._engine = engine
        self._compiled = engine.inference(apply)
        budget = _PIXELS_PER_BATCH * (_ACCELERATOR_FACTOR if engine.accelerator else 1)
        self._batch_size = batch_size or max(4, budget // pixels)

    def batches(
        self, weights: Arrays, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Iterator[Arrays]:
        infer = self._compiled(weights)
        keys = generator(0, Purpose.EVALUATION, 1).integers(
            2**32, size=len(images), dtype=np.uint32
        )
        starts = range(0, len(images), self._batch_size)
        for start in starts if quiet else with_progress(starts, "Running the network", len(starts)):
            count = min(self._batch_size, len(images) - start)
            # The last batch is filled with repeats, whose results are dropped.
            filling = np.minimum(np.arange(self._batch_size), count - 1)
            positions = start + filling
            pixels = images.take(positions[:count])[filling]
            inputs = {
                "images": np.ascontiguousarray(view.cut(pixels)) if view else pixels,
                "labels": images.labels[positions],
                "keys": keys[positions],
                "white": np.array(images.white, np.float32),
            }
            with self._engine.explaining_failures():
                outputs = infer(inputs)
            yield {name: values[:count] for name, values in outputs.items()}

    def __call__(
        self, weights: Arrays, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Arrays:
        results: Arrays = {}
        start = 0
        for outputs in self.batches(weights, images, view, quiet):
            for name, values in outputs.items():
                if name not in results:
                    results[name] = np.empty((len(images), *values.shape[1:]), values.dtype)
                results[name][start : start + len(values)] = values
            start += self._batch_size
        return results


class Inference(BatchedFunction):
    """Of a function that calls a method's networks."""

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
