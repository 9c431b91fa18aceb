"""The head of `fit`'s model, on the features of several layers and encoders."""

from collections.abc import Sequence
from itertools import accumulate

import keras
import numpy as np
from keras import ops

from ssl_trainers.utils.deferred import Tensor


class JoinedHead(keras.layers.Layer):
    """It takes blocks of features [B, width], and scales each standardised block to unit length."""

    def __init__(self, widths: Sequence[int], classes: int, prototypes: int) -> None:
        super().__init__(name="head", dtype="float32")
        self._ends, total = list(accumulate(widths))[:-1], sum(widths)
        self._per_width = np.repeat(widths, widths).astype(np.float32) ** -0.5
        self.mean, self.scale, self.gain = (
            self.add_weight((total,), "zeros", name=name) for name in ("mean", "scale", "gain")
        )
        self.kernel = self.add_weight((total, classes), "zeros", name="kernel")
        self.bias = self.add_weight((classes,), "zeros", name="bias")
        self.prototypes = self.add_weight((total, prototypes), "zeros", name="prototypes")
        self.threshold = self.add_weight((1,), "zeros", name="threshold")
        self.built = True

    def call(self, blocks: Sequence[Tensor]) -> dict[str, Tensor]:
        """`familiarity` is negative for an image that is far from every prototype."""
        x = ops.concatenate([ops.cast(block, "float32") for block in blocks], axis=1)
        x = (x - self.mean.value) * self.scale.value
        parts = ops.split(x, self._ends, axis=1) if self._ends else [x]
        joined = ops.concatenate([_unit_rows(part) for part in parts], axis=1)
        # An unusual image is often unusual by its length, which the unit blocks have lost.
        point, prototypes = x * self.gain.value * self._per_width, self.prototypes.value
        distances = ops.sum(prototypes * prototypes, axis=0) - 2 * ops.matmul(point, prototypes)
        nearest = ops.min(distances, axis=1) + ops.sum(point * point, axis=1)
        return {
            "logits": ops.matmul(joined, self.kernel.value) + self.bias.value,
            "embedding": _unit_rows(joined * self.gain.value),
            "familiarity": self.threshold.value - nearest,
        }


def _unit_rows(x: Tensor) -> Tensor:
    return x / ops.sqrt(ops.sum(x * x, axis=1, keepdims=True) + 1e-24)
