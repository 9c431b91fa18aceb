"""Spot-artifacts adds these repair blocks to its decoder, and these heads to its backbone."""

from collections.abc import Sequence

import keras
from keras.layers import Conv2D, Dense

from ssl_trainers.models.backbones.autoencoder import autoencoder_block, autoencoder_initializer
from ssl_trainers.models.layers import BatchNorm


def repair_block(name: str, map_shape: Sequence[int]) -> keras.Model:
    """Build the block from a map h and a mask m of its size to h + (1 − m)·r(h, m)."""
    channels = map_shape[-1]
    h, kept = keras.Input(map_shape), keras.Input((*map_shape[:-1], 1))
    hidden = autoencoder_block("hidden", channels, 3)(keras.layers.Concatenate()([h, kept]))
    correction = Conv2D(
        channels, 3, padding="same", kernel_initializer=autoencoder_initializer(), name="correction"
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


def _linear() -> dict[str, object]:
    bias = keras.initializers.Constant(0.1)
    return {"kernel_initializer": _small_normal(), "bias_initializer": bias, "dtype": "float32"}


def _small_normal() -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=0.005)
