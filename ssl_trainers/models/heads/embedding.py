"""These heads turn a backbone's averaged maps into an embedding, in float32.

No offset comes straight before an embedding: it would cancel in every distance, and Adam would
turn the rounding in its gradient into steps.
"""

from typing import Any

import keras
from keras import ops

from ssl_trainers.models.layers import BatchNorm
from ssl_trainers.utils.deferred import Tensor

_HIDDEN = 1024
_NORM: dict[str, Any] = {"momentum": 0.9, "epsilon": 1e-5, "name": "norm"}


def embedding_head(features: int, dimensions: int, hidden: bool) -> keras.Model:
    layers = [keras.Input((features,))]
    if hidden:
        dense = keras.layers.Dense(_HIDDEN, use_bias=False, name="dense")
        layers += [dense, BatchNorm(**_NORM), keras.layers.ReLU()]
    return keras.Sequential([*layers, _projection(dimensions)], name="embedder")


def branch_head(name: str, channels: int, dimensions: int) -> keras.Model:
    layers = [
        keras.Input((None, None, channels)),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(_HIDDEN, "relu", name="dense"),
        BatchNorm(center=False, **_NORM),
        _projection(dimensions),
    ]
    return keras.Sequential(layers, name=name)


class Fusion(keras.layers.Layer):
    """The layer gives Σ α_k f_k, the sum of the branches' embeddings with learned weights."""

    def __init__(self, branches: int) -> None:
        super().__init__(name="fusion", dtype="float32")
        self.alpha_initializer = keras.initializers.RandomUniform(-0.05, 0.05)
        self.alpha = self.add_weight((branches,), self.alpha_initializer, name="alpha")
        self.built = True

    def call(self, branches: list[Tensor]) -> Tensor:
        return ops.sum(ops.reshape(self.alpha, (-1, 1, 1)) * ops.stack(branches), axis=0)


def _projection(dimensions: int) -> keras.Layer:
    return keras.layers.Dense(
        dimensions, use_bias=False, kernel_initializer="orthogonal", dtype="float32", name="emb"
    )
