"""LCI trains an inpainter against a patch discriminator. At `width` 1 they are the paper's."""

import keras
from keras import ops
from keras.layers import Conv2DTranspose, LeakyReLU

from ssl_trainers.models.backbones.base import scaled
from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.layers import SpectralNorm, conv_block

_SLOPE = 0.1


def inpainter(side: int, channels: int, width: float) -> keras.Model:
    """Build the network from a patch to a patch in [-1, 1]. `side` must be a multiple of 8."""
    filters = [scaled(48 << level, width) for level in range(4)]
    layers = [Conv2D(filters[0], 3, padding="same", name="from_image"), LeakyReLU(_SLOPE)]
    layers += [
        conv_block(f"down{level}", filters[level], 4, 2, slope=_SLOPE) for level in (1, 2, 3)
    ]
    layers += [
        conv_block(f"up{level}", filters[3 - level], 4, 2, slope=_SLOPE, conv=Conv2DTranspose)
        for level in (1, 2, 3)
    ]
    layers += [
        Conv2DTranspose(channels, 3, padding="same", name="to_image"),
        keras.layers.Activation("tanh", dtype="float32"),
    ]
    return keras.Sequential([keras.Input((side, side, channels)), *layers], name="inpainter")


def patch_discriminator(side: int, channels: int, width: float) -> keras.Model:
    """Build the network from two patches, joined on their channels, to one score."""
    x = pairs = keras.Input((side, side, 2 * channels))
    layout = [(64, 3, 1), (64, 4, 2), (128, 3, 1), (128, 4, 2), (256, 3, 1)]
    for number, (filters, kernel, stride) in enumerate(layout, 1):
        conv = Conv2D(scaled(filters, width), kernel, stride, "same", name="conv")
        x = LeakyReLU(_SLOPE)(SpectralNorm(conv, name=f"conv{number}")(x))
    score = SpectralNorm(keras.layers.Dense(1, name="dense"), name="score", dtype="float32")
    return keras.Model(pairs, score(ops.sum(x, axis=(1, 2))), name="discriminator")
