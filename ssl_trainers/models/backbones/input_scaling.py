"""This layer turns pixels in [-1, 1] into what a backbone's weights expect."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ssl_trainers.models.scaling import OWN_SCALINGS, moments_of, treats_channels_alike
from ssl_trainers.utils.deferred import Tensor

_DEEPEST_STEP = 2 / 65535  # between two values of 16 bits


class InputScaling(keras.layers.Layer):
    """The layer gives (RGB − mean)/deviation. Grey becomes three channels, and any beyond the
    third have a mean of zero. `per-image` takes each image's own mean and deviation, and
    `per-channel` those of each of its channels.
    """

    def __init__(self, scaling: str) -> None:
        super().__init__(dtype="float32")
        self._scaling = scaling

    def call(self, images: Tensor) -> Tensor:
        if self._scaling == "per-image":
            return _standardised(images, (1, 2, 3), 127.5**-2 / math.prod(images.shape[1:]))
        if self._scaling == "per-channel":
            return _standardised(images, (1, 2), _DEEPEST_STEP**2)
        if treats_channels_alike(self._scaling):
            (grey,), (spread,) = moments_of(self._scaling)
            return images * (127.5 / spread) + (127.5 - grey) / spread
        mean, deviation = np.array(moments_of(self._scaling), np.float32)
        further = (0, max(images.shape[-1] - 3, 0))
        mean, deviation = np.pad(mean, further), np.pad(deviation, further, "mean")
        return images * (127.5 / deviation) + (127.5 - mean) / deviation

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        channels = input_shape[-1]
        keeps_channels = self._scaling in OWN_SCALINGS or treats_channels_alike(self._scaling)
        return *input_shape[:-1], channels if keeps_channels else max(channels, 3)


def _standardised(images: Tensor, axes: tuple[int, ...], least_variance: float) -> Tensor:
    centred = images - ops.mean(images, axis=axes, keepdims=True)
    variance = ops.mean(ops.square(centred), axis=axes, keepdims=True)
    return centred * ops.rsqrt(ops.maximum(variance, least_variance))
