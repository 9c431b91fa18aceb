"""These heads turn a backbone's map or features into logits, which are float32."""

import math
from collections.abc import Sequence

import keras

from ssl_trainers.models.layers import BatchNorm, dense_layers

_PROBE_FEATURES = 1024  # about as many for every layer, so that their probes compare


def classifier_head(
    name: str, map_shape: Sequence[int], classes: int, *, flatten: bool, hidden: Sequence[int] = ()
) -> keras.Model:
    """Build a classifier of the map's mean or of all its cells, with optional hidden layers."""
    initializer = keras.initializers.TruncatedNormal(stddev=0.005) if flatten else "glorot_uniform"
    layers = [
        keras.Input(map_shape if flatten else (None, None, map_shape[-1])),
        keras.layers.Flatten() if flatten else keras.layers.GlobalAveragePooling2D(),
        *dense_layers(hidden, initializer),
        keras.layers.Dense(classes, kernel_initializer=initializer, dtype="float32", name="logits"),
    ]
    return keras.Sequential(layers, name=name)


def probe_pooling(shape: Sequence[int], pool: bool) -> list[keras.Layer]:
    """Build the layers that average a map [h, w, c] down to a coarse grid. A vector needs none."""
    if not pool or len(shape) == 1:
        return []
    cells = max(1, round(math.sqrt(_PROBE_FEATURES / shape[-1])))
    window = [math.ceil(side / cells) for side in shape[:-1]]
    return [keras.layers.AveragePooling2D(window, window, "same", dtype="float32")]


def probe_head(name: str, shape: Sequence[int], classes: int, pool: bool) -> keras.Model:
    """Build a linear classifier on a layer whose channels are standardised."""
    layers = [
        keras.Input(shape),
        *probe_pooling(shape, pool),
        BatchNorm(scale=False, center=False, name="norm"),
        keras.layers.Flatten(),
        keras.layers.Dense(classes, kernel_initializer="he_normal", dtype="float32", name="logits"),
    ]
    return keras.Sequential(layers, name=name)


def dense_head(name: str, features: int, outputs: int) -> keras.Model:
    """Build one linear layer on features [B, D], whose outputs start near zero."""
    start = keras.initializers.RandomNormal(stddev=1e-3)
    logits = keras.layers.Dense(outputs, kernel_initializer=start, dtype="float32", name="logits")
    return keras.Sequential([keras.Input((features,)), logits], name=name)
