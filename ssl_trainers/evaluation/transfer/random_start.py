"""The baseline of every gain: the same backbone with random weights.

Its batch norms get the statistics of real images. Otherwise a run that learned nothing else would
seem to gain several points.
"""

import math

import numpy as np

from ssl_trainers.core.method.batch import to_unit_range
from ssl_trainers.core.method.batch_norm import BatchNormCalibration
from ssl_trainers.core.method.encoder import require_backbone
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import batch_positions, example_keys
from ssl_trainers.engines.base import Arrays, Tensors

_BATCHES = 4
_PIXELS_PER_BATCH, _SMALLEST_BATCH = 256 * 32 * 32, 16


class RandomStarts:
    """An instance maps a seed to weights. The labels of `images` are not used."""

    def __init__(self, run: LoadedRun, images: ImageSet) -> None:
        self._networks, self._images = run.networks, images
        backbone, trainer = require_backbone(run.networks), run.networks.trainer

        def forward(inputs: Tensors) -> None:
            x = to_unit_range(inputs["pixels"], images.white)
            backbone(trainer.test_view(x), training=True)

        self._calibrated = BatchNormCalibration(run.engine, run.networks, forward, frozen_too=True)

    def __call__(self, seed: int) -> Arrays:
        images = self._images
        size = max(_SMALLEST_BATCH, _PIXELS_PER_BATCH // math.prod(images.example_shape[:-1]))

        def batch(number: int) -> Arrays:
            positions = batch_positions(len(images), size, seed, number)
            pixels, _ = images.examples(positions, example_keys(seed, number, (size,)))
            return {"pixels": np.ascontiguousarray(pixels)}

        return self._calibrated(self._networks.initial_weights(seed), map(batch, range(_BATCHES)))
