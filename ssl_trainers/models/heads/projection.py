"""Joint-embedding methods compute their losses on the output of a projection head."""

from collections.abc import Sequence

from ssl_trainers import models
from ssl_trainers.utils.deferred import keras


def projection_head(
    inputs: int, units: Sequence[int], *, name: str, last_norm: bool = False
) -> "keras.Model":
    """Build an MLP from features [B, inputs] to float32 embeddings [B, units[-1]].

    Hidden layers have batch norm and ReLU. No layer has a bias, which a later norm would cancel.
    With `last_norm`, a batch norm that learns no scale or offset follows the last layer.
    """
    last = keras.layers.Dense(units[-1], use_bias=False, dtype="float32", name="embedding")
    layers = [keras.Input((inputs,)), *models.dense_layers(units[:-1]), last]
    if last_norm:
        layers.append(models.BatchNorm(scale=False, center=False, dtype="float32", name="norm"))
    return keras.Sequential(layers, name=name)
