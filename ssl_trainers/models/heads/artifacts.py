"""Spot-artifacts builds on this decoder and these repair blocks, and gives its backbone heads."""

from collections.abc import Sequence

import keras
from keras.layers import Dense

from ssl_trainers.models.backbones.autoencoder import autoencoder_block, autoencoder_initializer
from ssl_trainers.models.backbones.base import scaled
from ssl_trainers.models.convolution import Conv2D
from ssl_trainers.models.layers import BatchNorm, conv_block


def subpixel_decoder(code: Sequence[int], stride: int, channels: int, width: float) -> keras.Model:
    """Build a decoder that paints all the pixels of a code's cell at once, from −1 to 1."""
    rows, columns, _ = code
    to_image = [
        Conv2D(stride**2 * channels, 3, padding="same", name="conv"),
        keras.layers.Reshape((rows, columns, stride, stride * channels)),
        keras.layers.Permute((1, 3, 2, 4)),
        keras.layers.Reshape((rows * stride, columns * stride, channels)),
    ]
    layers = [
        keras.Input(code),
        autoencoder_block("hidden", scaled(512, width), 1),
        keras.Sequential(to_image, name="to_image"),
        keras.layers.Activation("tanh", dtype="float32"),
    ]
    return keras.Sequential(layers, name="decoder")


def repair_block(name: str, map_shape: Sequence[int], starts_idle: bool = False) -> keras.Model:
    """Build the block from a map h and a mask m of its size to h + (1 − m)·r(h, m)."""
    channels = map_shape[-1]
    h, kept = keras.Input(map_shape), keras.Input((*map_shape[:-1], 1))
    hidden = autoencoder_block("hidden", channels, 3)(keras.layers.Concatenate()([h, kept]))
    initializer = "zeros" if starts_idle else autoencoder_initializer()
    correction = Conv2D(
        channels, 3, padding="same", kernel_initializer=initializer, name="correction"
    )(hidden)
    dropped = keras.layers.Rescaling(-1.0, 1.0)(kept)  # `1 - kept` would import TensorFlow on JAX
    where_dropped = keras.layers.Multiply()([dropped, correction])
    return keras.Model([h, kept], keras.layers.Add()([h, where_dropped]), name=name)


def mask_head(map_shape: Sequence[int], cells: int) -> keras.Model:
    """Build a head with a logit for each cell of the code, which spans `cells` of the map's."""
    pooling = [keras.layers.AveragePooling2D(cells)] if cells > 1 else []
    logits = Conv2D(1, 3, padding="same", name="logits", **_linear())
    return keras.Sequential([keras.Input(map_shape), *pooling, logits], name="mask_head")


def verdict_head(map_shape: Sequence[int], units: int) -> tuple[keras.Model, keras.Model]:
    """Build the layers before the dropout and after it, which give the logits of fake and real."""
    hidden = [
        keras.Input(map_shape),
        keras.layers.Flatten(),
        Dense(units, use_bias=False, kernel_initializer=_small_normal(), name="dense"),
        BatchNorm(scale=False, name="norm"),
        keras.layers.ReLU(),
    ]
    logits = [keras.Input((units,)), Dense(2, name="logits", **_linear())]
    return keras.Sequential(hidden, name="hidden"), keras.Sequential(logits, name="verdict")


def shared_head(map_shape: Sequence[int], units: int) -> tuple[keras.Model, keras.Model]:
    """Build convolutions that the mask's head reads too, and the logits of fake and real on them.

    Comparing neighbouring cells is their job, so the backbone's features can stay general.
    """
    hidden = [keras.Input(map_shape), conv_block("conv1", units, 1), conv_block("conv2", units, 3)]
    logits = [
        keras.Input((*map_shape[:-1], units)),
        keras.layers.GlobalAveragePooling2D(),
        Dense(2, name="logits", **_linear()),
    ]
    return keras.Sequential(hidden, name="hidden"), keras.Sequential(logits, name="verdict")


def _linear() -> dict[str, object]:
    bias = keras.initializers.Constant(0.1)
    return {"kernel_initializer": _small_normal(), "bias_initializer": bias, "dtype": "float32"}


def _small_normal() -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=0.005)
