"""This generator follows Liu et al., "Towards Faster and Stabilized GAN Training for High-fidelity
Few-shot Image Synthesis", ICLR 2021. It enlarges before it convolves, so it has no checkerboard.

There a coarse map gates a fine one. Here the code itself shifts every map's values and gates (Chen
et al., "On Self Modulation for GANs", ICLR 2019), which varies the samples' colours sooner.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.initializers import VarianceScaling
from keras.layers import Dense, Reshape

from ssl_trainers.models.backbones.discriminators import channels_at, dcgan_initializer
from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.gan.sizes import doublings_to, noise_sizes
from ssl_trainers.models.layers import BatchNorm
from ssl_trainers.utils.deferred import Tensor


class DoublingConv(keras.layers.Conv2D):
    """The layer repeats each cell twice along both axes, and applies a 3x3 convolution.

    Taps that meet copies of one cell can be added beforehand. That gives a transposed 4x4
    convolution with the same result, at four ninths of the work.
    """

    def __init__(self, filters: int, **options: Any) -> None:
        super().__init__(filters, 3, padding="same", use_bias=False, **options)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        sums = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)
        taps = ops.matmul(ops.cast(np.kron(sums, sums), kernel.dtype), ops.reshape(kernel, (9, -1)))
        wide = ops.swapaxes(ops.reshape(taps, (4, 4, *kernel.shape[2:])), 2, 3)
        return ops.conv_transpose(inputs, wide, 2, "same")

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        count, height, width, _ = input_shape
        return count, 2 * height, 2 * width, self.filters


class AddNoise(keras.layers.Layer):
    """The layer adds one map of noise to all channels, each of which learns how much to take."""

    def build(self, maps_shape: tuple[Any, ...]) -> None:
        self.strength = self.add_weight(maps_shape[-1:], "zeros", name="strength")

    def call(self, maps: Tensor, noise: Tensor) -> Tensor:
        return maps + ops.reshape(noise, (-1, *maps.shape[1:3], 1)) * self.strength


def fast_generator(name: str, code_size: int, shape: Sequence[int], width: float) -> keras.Model:
    """Build the network from two codes and the noise of all its maps to an image in [-1, 1].

    The first code lays out the coarsest map, and the second shifts the others.
    """
    height, across, channels = shape
    doublings, sizes = doublings_to(height, across), noise_sizes(height, across)
    layout, code, noise = (keras.Input((n,)) for n in (code_size, code_size, sum(sizes)))
    seed = height >> doublings, across >> doublings, 2 * channels_at(doublings - 1, width)
    x = Dense(math.prod(seed), use_bias=False, name="seed", **dcgan_initializer())(layout)
    x = _gated(BatchNorm(name="seed_norm")(Reshape(seed)(x)))
    for n, end in enumerate(accumulate(sizes), 1):
        filters = 2 * channels_at(doublings - n, width)  # Half of them are gates.
        x = DoublingConv(filters, name=f"conv{n}", **dcgan_initializer())(x)
        x = AddNoise(name=f"noise{n}")(x, noise[:, end - sizes[n - 1] : end])
        style = Dense(
            filters, use_bias=False, kernel_initializer=VarianceScaling(0.25), name=f"style{n}"
        )
        x = _gated(BatchNorm(name=f"norm{n}")(x) + style(code)[:, None, None])
    pixels = Conv2D(channels, 3, padding="same", name="pixels", **dcgan_initializer())(x)
    images = keras.layers.Activation("tanh", dtype="float32")(pixels)
    return keras.Model([layout, code, noise], images, name=name)


def _gated(x: Tensor) -> Tensor:
    values, gates = ops.split(x, 2, axis=-1)
    return values * ops.sigmoid(gates)
